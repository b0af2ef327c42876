//! Tests through the contract.
