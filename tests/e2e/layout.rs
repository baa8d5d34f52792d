//! The direction of imports in `src/`.

use std::path::{Path, PathBuf};

const FROM_THE_TOP: [&str; 21] = [
    "cli",
    "upkeep",
    "joining",
    "ce",
    "dashboard",
    "inquiry",
    "simulator",
    "sandbox",
    "plan",
    "controller",
    "server",
    "views",
    "pilots",
    "fleet",
    "provisioning",
    "nodes",
    "coverage",
    "jobs",
    "admission",
    "model",
    "cluster",
];

fn files(path: &Path) -> Vec<PathBuf> {
    path.read_dir().map_or_else(
        |_| vec![path.into()],
        |entries| entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
    )
}

#[test]
fn imports_point_down() {
    for (depth, module) in FROM_THE_TOP.iter().enumerate() {
        for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
            let source = std::fs::read_to_string(&file).unwrap();
            let upward =
                FROM_THE_TOP[..depth].iter().find(|above| source.contains(&format!("crate::{above}")));
            assert_eq!(upward, None, "{} imports from above", file.display());
        }
    }
}
