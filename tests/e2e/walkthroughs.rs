//! Follows the manual's walkthroughs, command by command.
//!
//! A page's first `sh` block starts a sandbox, and the others run in order. A block followed by a `text` block
//! is repeated until its output has each of those lines. The output may have more lines, and more words in a line.

use regex::Regex;

use crate::support::*;

#[test]
fn a_first_job_on_a_fleet() {
    follow(include_str!("../../site/src/first-job.md"));
}

#[test]
#[ignore = "slow"]
fn four_labs_on_three_joined_clusters() {
    follow(include_str!("../../site/src/four-labs.md"));
}

#[test]
fn coming_from_slurm() {
    follow(include_str!("../../site/src/slurm.md"));
}

fn follow(page: &str) {
    let step = Regex::new("(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?").unwrap();
    let function = Regex::new(r"(?ms)^\w+\(\) \{.*?^\}\n").unwrap();
    let mut steps = step.captures_iter(page);
    let sandbox = Sandbox::start(steps.next().unwrap()[1].strip_prefix("roadstead sandbox").unwrap());
    // Each block has a shell of its own, so the functions of earlier blocks are defined again.
    let mut functions = String::new();
    for step in steps {
        let script = format!("exec 2>&1\n{functions}{}", &step[1]);
        let run = || printed(&mut sandbox.shell(), &script);
        match step.get(2) {
            Some(lines) => {
                drop(until(run, |output| output.as_ref().is_ok_and(|it| shows(it, lines.as_str()))))
            }
            None => drop(run().unwrap_or_else(|error| panic!("{script} failed: {error}"))),
        }
        functions.extend(function.find_iter(&step[1]).map(|found| found.as_str()));
    }
}

fn shows(output: &str, expected: &str) -> bool {
    let has_words = |line: &str, wanted: &str| {
        let mut words = line.split_whitespace();
        wanted.split_whitespace().all(|wanted| words.any(|word| word == wanted))
    };
    expected.lines().all(|wanted| output.lines().any(|line| has_words(line, wanted)))
}
