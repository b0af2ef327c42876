//! Where ROCm lies when it is off the loader's path.

use std::env;
use std::path::{Path, PathBuf};

use crate::backend::library;

/// The directories within `site-packages` where AMD's and PyTorch's wheels put HIP.
const WHEELS: [&str; 2] = ["_rocm_sdk_core/lib", "torch/lib"];
const PACKAGE_DIRECTORIES: [&str; 2] = ["site-packages", "dist-packages"];

/// pip's copy comes before `/opt`'s, since it is the one that PyTorch would load later.
pub(super) fn usual() -> Vec<PathBuf> {
    let libraries = |root: PathBuf| [root.join("lib"), root.join("lib64")];
    let mut places: Vec<_> = variable("ROCM_PATH").flat_map(libraries).collect();
    places.extend(python_packages().flat_map(|packages| WHEELS.map(|wheel| packages.join(wheel))));
    places.extend(libraries("/opt/rocm".into()));
    places.extend(newest_first(Path::new("/opt"), "rocm-").flat_map(libraries));
    places
}

/// Where this process's Python, or the user's, installs packages. No interpreter is run.
fn python_packages() -> impl Iterator<Item = PathBuf> {
    let in_use = library::loaded_files().into_iter().filter_map(|file| {
        let holds_packages =
            |path: &&Path| PACKAGE_DIRECTORIES.iter().any(|name| path.ends_with(name));
        file.ancestors().find(holds_packages).map(Path::to_owned)
    });
    let program =
        env::current_exe().ok().and_then(|file| Some(file.parent()?.parent()?.to_owned()));
    let prefixes = variable("VIRTUAL_ENV")
        .chain(variable("CONDA_PREFIX"))
        .chain(program)
        .chain(variable("HOME").map(|home| home.join(".local")))
        .chain([PathBuf::from("/usr/local")]);
    let installed = prefixes
        .flat_map(|prefix| newest_first(&prefix.join("lib"), "python"))
        .flat_map(|python| PACKAGE_DIRECTORIES.map(|name| python.join(name)));
    let mut seen = std::collections::HashSet::new();
    in_use
        .chain(variable("PYTHONPATH"))
        .chain(installed)
        .filter(move |path| seen.insert(path.clone()))
}

/// The directories in a variable. Relative ones are dropped: the current directory is not trusted.
fn variable(name: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths: Vec<_> = env::split_paths(&env::var_os(name).unwrap_or_default()).collect();
    paths.into_iter().filter(|path| path.is_absolute())
}

/// The entries of `parent` whose names are `stem` and a version.
fn newest_first(parent: &Path, stem: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let versioned = |entry: std::fs::DirEntry| {
        let name = entry.file_name();
        let parts = name.to_str()?.strip_prefix(stem)?.split('.');
        Some((parts.map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>(), entry.path()))
    };
    let mut found: Vec<_> =
        parent.read_dir().into_iter().flatten().flatten().filter_map(versioned).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_numbers() {
        let parent = tempfile::tempdir().unwrap();
        for name in ["rocm-6.4.1", "rocm-7.10.0", "other-9", "rocm-7.2.0"] {
            std::fs::create_dir(parent.path().join(name)).unwrap();
        }
        let expected =
            ["rocm-7.10.0", "rocm-7.2.0", "rocm-6.4.1"].map(|name| parent.path().join(name));
        assert_eq!(newest_first(parent.path(), "rocm-").collect::<Vec<_>>(), expected);
    }
}
