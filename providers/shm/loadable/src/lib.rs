//! `libhmem_provider_shm.so`: the built-in shm provider as a loadable file.

hmem_provider_api::export_provider!(hmem_shm::Shm);
