//! The checks that every provider must pass.

use hmem_provider_api::{Table, conformance};

#[test]
fn shm_conforms() {
    conformance::run(Table::of::<hmem_shm::Shm>(), &[]).assert_passed();
}
