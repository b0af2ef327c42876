//! The checks that every provider must pass, and those that are particular to shm.

mod faults;
mod node;
mod processes;
mod scale;

use hmem_provider_api::{Table, conformance};

#[test]
fn shm_conforms() {
    conformance::run(Table::of::<hmem_shm::Shm>(), &[]).assert_passed();
}
