//! What kubectl's users expect: running as a kubectl plug-in, flags before the subcommand, and completions.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command};
use clap_complete::Shell;

use super::print;

/// The names under which kubectl looks for a plug-in, and for its completions.
pub const PLUGIN_NAME: &str = "kubectl-roadstead";
pub const COMPLETER_NAME: &str = "kubectl_complete-roadstead";

pub fn is_invoked_as(arguments: &[OsString], name: &str) -> bool {
    arguments.first().and_then(|program| Path::new(program).file_name()).is_some_and(|file| file == name)
}

/// Returns the flag that `word` names, if the next word has to be the flag's value.
fn flag_awaiting_value<'c>(mut flags: impl Iterator<Item = &'c Arg>, word: &str) -> Option<&'c Arg> {
    flags.find(|flag| flag.get_action().takes_values() && spellings(flag).any(|name| name == word))
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(flag.get_short().map(|short| format!("-{short}")))
}

/// Moves the subcommand in front of any flags that were written before it.
pub fn move_subcommand_first(command: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let flags = || command.get_subcommands().flat_map(Command::get_arguments);
    let mut index = 1;
    while let Some(word) =
        arguments.get(index).and_then(|word| word.to_str()).filter(|word| word.starts_with('-'))
    {
        index += if flag_awaiting_value(flags(), word).is_some() { 2 } else { 1 };
    }
    if arguments.get(index).is_some_and(|word| command.find_subcommand(word).is_some()) {
        arguments[1..=index].rotate_right(1);
    }
    arguments
}

#[derive(clap::Args)]
#[command(after_help = "For bash, put this in ~/.bashrc:\n  source <(roadstead completion bash)")]
pub struct Completion {
    shell: Shell,
}

pub fn print_script(Completion { shell }: Completion, mut command: Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "roadstead", &mut script);
    Ok(print(String::from_utf8(script)?)?)
}

/// Prints a line for each completion of the words that kubectl passes. The last line is a Cobra directive: `:0` lets
/// the shell complete file names too, and `:4` does not.
pub fn complete(command: &Command, arguments: Vec<OsString>) -> std::io::Result<()> {
    let arguments = move_subcommand_first(command, arguments);
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let [_, earlier @ .., partial] = &words[..] else { return print(":4") };
    let subcommand = earlier.first().and_then(|name| command.find_subcommand(name));
    let flags = || subcommand.into_iter().flat_map(Command::get_arguments);
    let flag = earlier.last().and_then(|last| flag_awaiting_value(flags(), last));
    let mut candidates: Vec<String> = match (subcommand, flag) {
        (_, Some(flag)) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        (Some(_), _) if partial.starts_with('-') => flags().flat_map(spellings).collect(),
        (Some(_), _) => Vec::new(),
        (None, _) => command.get_subcommands().map(|subcommand| subcommand.get_name().into()).collect(),
    };
    let takes_files = flag.is_some() && candidates.is_empty();
    candidates.retain(|candidate| candidate.starts_with(partial));
    candidates.push(if takes_files { ":0" } else { ":4" }.into());
    print(candidates.join("\n"))
}
