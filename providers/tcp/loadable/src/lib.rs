//! `libhmem_provider_tcp.so`: the built-in tcp provider as a loadable file.
