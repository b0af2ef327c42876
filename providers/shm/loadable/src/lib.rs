//! `libhmem_provider_shm.so`: the built-in shm provider as a loadable file.
