//! Declarations of foreign ABIs.
