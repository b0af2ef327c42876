//! Takes a region back from every peer.

use std::sync::Arc;

use super::{Context, Job, Signal, State};
use crate::endpoint::engine::Exposure;
use crate::endpoint::path::Route;
use crate::endpoint::region::Registration;
use crate::memory::Layout;
use crate::memory::share::Withdrawal;

pub(crate) enum Closing {
    /// Transfers that we serve or began are still using it.
    InUse(Option<Arc<Registration>>),
    Withdrawing {
        exposures: Vec<Exposure>,
        mappings: Withdrawal,
        _memory: Arc<Layout>,
    },
}

impl Closing {
    pub fn new(registration: Arc<Registration>) -> Self {
        Self::InUse(Some(registration))
    }
}

impl Job for Closing {
    fn hear(&mut self, _: Signal, _: &mut Context<'_>) {}

    fn advance(&mut self, context: &mut Context<'_>) -> State {
        if let Self::InUse(shared) = self
            && let Some(registration) = shared.take()
        {
            match Arc::try_unwrap(registration) {
                Ok(Registration { memory, export, exposures, .. }) => {
                    let exposures = exposures.into_iter().flatten().collect();
                    *self = Self::Withdrawing {
                        exposures,
                        mappings: export.withdraw(),
                        _memory: memory,
                    };
                }
                Err(in_use) => *shared = Some(in_use),
            }
        }
        let Self::Withdrawing { exposures, mappings, .. } = self else { return State::Busy };
        exposures.retain(|exposure| !context.shared.lock().withdraw(exposure));
        match exposures.is_empty() && mappings.is_complete() {
            true => State::Ended(Ok(Route::EAGER)),
            false => State::Busy,
        }
    }
}
