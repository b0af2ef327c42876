//! A simulated `libamdhip64`.
