//! What kubectl's users expect of a command line: a plug-in's name, flags before the command, and
//! completions.

use std::ffi::OsString;
use std::path::Path;

use clap::builder::PossibleValue;
use clap::{Arg, Command};
use clap_complete::Shell;

use super::say;

/// The names under which kubectl looks for a plug-in, and for its completions.
const PLUG_IN: &str = "kubectl-roadstead";
pub const COMPLETER: &str = "kubectl_complete-roadstead";

pub fn is_called(arguments: &[OsString], name: &str) -> bool {
    arguments.first().and_then(|program| Path::new(program).file_name()).is_some_and(|file| file == name)
}

/// Help says what was typed.
pub fn named_as_called(command: Command, arguments: &[OsString]) -> Command {
    command.bin_name(if is_called(arguments, PLUG_IN) { "kubectl roadstead" } else { "roadstead" })
}

/// The flag that a word is, if that is still to be given its value.
fn awaiting<'c>(mut flags: impl Iterator<Item = &'c Arg>, word: &str) -> Option<&'c Arg> {
    flags.find(|flag| flag.get_action().takes_values() && spellings(flag).any(|each| each == word))
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    flag.get_long()
        .map(|long| format!("--{long}"))
        .into_iter()
        .chain(flag.get_short().map(|short| format!("-{short}")))
}

/// Moves the command in front of any flags that were written before it.
pub fn command_first(command: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let flags = || command.get_subcommands().flat_map(Command::get_arguments);
    let mut at = 1;
    while let Some(word) =
        arguments.get(at).and_then(|word| word.to_str()).filter(|word| word.starts_with('-'))
    {
        at += if awaiting(flags(), word).is_some() { 2 } else { 1 };
    }
    if arguments.get(at).is_some_and(|word| command.find_subcommand(word).is_some()) {
        arguments[1..=at].rotate_right(1);
    }
    arguments
}

#[derive(clap::Args)]
#[command(after_help = "For bash, put this in ~/.bashrc:\n  source <(roadstead completion bash)")]
pub struct Completion {
    shell: Shell,
}

impl Completion {
    pub fn print(&self, mut command: Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "roadstead", &mut script);
        Ok(say(String::from_utf8(script)?)?)
    }
}

/// Answers kubectl, which gives the words so far and takes a line for each candidate. The last line says
/// whether the names of files will do too.
pub fn complete(command: &Command, arguments: Vec<OsString>) -> std::io::Result<()> {
    let words: Vec<_> =
        command_first(command, arguments).iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let [_, earlier @ .., partial] = &words[..] else { return say(":4") };
    let chosen = earlier.first().and_then(|name| command.find_subcommand(name));
    let flag = chosen.zip(earlier.last()).and_then(|(chosen, last)| awaiting(chosen.get_arguments(), last));
    let mut candidates: Vec<String> = match (chosen, flag) {
        (_, Some(flag)) => {
            flag.get_possible_values().iter().map(PossibleValue::get_name).map(String::from).collect()
        }
        (Some(chosen), _) if partial.starts_with('-') => chosen.get_arguments().flat_map(spellings).collect(),
        (Some(_), _) => Vec::new(),
        (None, _) => command.get_subcommands().map(|each| each.get_name().into()).collect(),
    };
    let takes_files = flag.is_some() && candidates.is_empty();
    candidates.retain(|candidate| candidate.starts_with(partial));
    candidates.push(if takes_files { ":0" } else { ":4" }.into());
    say(candidates.join("\n"))
}
