//! Measures the time and peak memory of `roadstead simulate`: for a million generated jobs, and for the trace
//! that `PHILLY_TRACE` names, if it is set. Each variant runs in its own process.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;

const POLICIES: [&str; 5] = ["static", "borrowing", "fair-share", "backfill", "backfill-1x-3x"];

fn main() -> anyhow::Result<()> {
    let (project, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir()?);
    // Checking start estimates is not part of a replay, so it is switched off.
    let philly = std::fs::read_to_string(project.join("simulations/traces/philly.yaml"))?;
    let (replayed, generated) = (folder.path().join("philly.yaml"), project.join("benches/million.yaml"));
    std::fs::write(&replayed, philly.replace("estimateEvery:", "# estimateEvery:"))?;
    if let Ok(trace) = std::env::var("PHILLY_TRACE") {
        compare("Philly", &replayed, &["--trace", &trace])?;
    }
    compare("A million jobs", &generated, &[])
}

fn compare(title: &str, scenario: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    println!("{title}");
    let mut first = None;
    for variant in POLICIES {
        let mut command = Command::new(env!("CARGO_BIN_EXE_roadstead"));
        let (time, peak) =
            measure(command.arg("simulate").arg(scenario).args(["--variant", variant]).args(arguments))?;
        let ratio = time.div_duration_f64(*first.get_or_insert(time));
        println!("  {variant:16} {:6.2} s {ratio:5.1}x {:5} MiB", time.as_secs_f64(), peak >> 10);
    }
    Ok(())
}

/// Runs `command`, and returns its duration and its peak memory in KiB.
fn measure(command: &mut Command) -> anyhow::Result<(Duration, u64)> {
    let (start, mut peak) = (Instant::now(), 0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() {
        peak = peak_so_far(child.id()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok((start.elapsed(), peak))
}

fn peak_so_far(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()
}
