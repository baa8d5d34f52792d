//! The files of `examples/`, embedded in the binary so that the sandbox works from any folder.

use std::io;
use std::path::Path;

const FILES: [(&str, &str); 11] = [
    ("worker-queues.yaml", include_str!("../manifests/worker-queues.yaml")),
    ("manager-queues.yaml", include_str!("../manifests/manager-queues.yaml")),
    ("fleet-policy.yaml", include_str!("../manifests/fleet-policy.yaml")),
    ("jobs.yaml", include_str!("../manifests/jobs.yaml")),
    ("ray-and-pods.yaml", include_str!("../manifests/ray-and-pods.yaml")),
    ("preemption.yaml", include_str!("../manifests/preemption.yaml")),
    ("plugin.wat", include_str!("../manifests/plugin.wat")),
    ("single-cluster.yaml", include_str!("../manifests/single-cluster.yaml")),
    ("racks.yaml", include_str!("../manifests/racks.yaml")),
    ("pilots.yaml", include_str!("../manifests/pilots.yaml")),
    ("entry-point-role.yaml", include_str!("../manifests/entry-point-role.yaml")),
];

pub fn write(folder: &Path) -> io::Result<()> {
    std::fs::create_dir(folder)?;
    FILES.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
}
