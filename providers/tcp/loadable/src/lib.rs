//! `libhmem_provider_tcp.so`: the built-in tcp provider as a loadable file.

hmem_provider_api::export_provider!(hmem_tcp::Tcp);
