//! The arguments with which the BLAHP submits a job.

use std::path::{Path, PathBuf};

use roadstead_api::quantity::{Quantity, ResourceList};

/// A job submission. The options are those of the BLAHP's own scripts.
#[derive(clap::Args)]
#[command(disable_help_flag = true, args_override_self = true)]
pub struct Request {
    /// The executable.
    #[arg(short = 'c', value_name = "FILE")]
    pub command: PathBuf,
    /// Whether to send the executable. With no, it must be in the image.
    #[arg(short = 's', value_name = "yes|no")]
    pub stage_command: Option<String>,
    /// The folder that relative paths start from.
    #[arg(short = 'w', value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// Standard input.
    #[arg(short = 'i', value_name = "FILE")]
    pub stdin: Option<PathBuf>,
    /// Standard output.
    #[arg(short = 'o', value_name = "FILE")]
    pub stdout: Option<PathBuf>,
    /// Standard error.
    #[arg(short = 'e', value_name = "FILE")]
    pub stderr: Option<PathBuf>,
    /// A file that lists the input files.
    #[arg(short = 'I', value_name = "FILE")]
    input_list: Option<PathBuf>,
    /// A file that lists the output files.
    #[arg(short = 'O', value_name = "FILE")]
    output_list: Option<PathBuf>,
    /// A file that lists where each output file is stored.
    #[arg(short = 'R', value_name = "FILE")]
    remap_list: Option<PathBuf>,
    /// An X.509 proxy.
    #[arg(short = 'x', value_name = "FILE")]
    pub proxy: Option<PathBuf>,
    /// The environment, as quoted words.
    #[arg(short = 'V', value_name = "WORDS", allow_hyphen_values = true)]
    environment: Option<String>,
    /// The environment, as entries separated by semicolons.
    #[arg(short = 'v', value_name = "LIST", allow_hyphen_values = true)]
    old_environment: Option<String>,
    /// The batch queue.
    #[arg(short = 'q')]
    pub queue: Option<String>,
    /// The project.
    #[arg(short = 'A')]
    pub project: Option<String>,
    /// The total number of cores.
    #[arg(short = 'n', value_name = "COUNT")]
    cores: Option<u32>,
    /// Cores on each node.
    #[arg(short = 'S', value_name = "COUNT")]
    cores_per_node: Option<u32>,
    /// The number of nodes. Only 1 is supported.
    #[arg(short = 'h', value_name = "COUNT")]
    nodes: Option<u32>,
    /// With yes, the job gets a whole node.
    #[arg(short = 'z', value_name = "yes|no")]
    pub whole_nodes: Option<String>,
    /// Memory, in MiB.
    #[arg(short = 'm', value_name = "MB")]
    memory_mib: Option<u32>,
    /// The number of GPUs.
    #[arg(short = 'g', value_name = "COUNT")]
    gpus: Option<u32>,
    /// The limit on wall time.
    #[arg(short = 't', value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=1_000_000_000))]
    pub seconds: Option<u32>,
    /// Options that do not apply to Roadstead.
    #[arg(
        short = 'a',
        short_aliases = ['C', 'D', 'G', 'j', 'l', 'M', 'N', 'p', 'P', 'r', 'T', 'u'],
        allow_hyphen_values = true,
        hide = true
    )]
    _ignored: Option<String>,
    /// Print help.
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
    /// The arguments, as quoted words.
    #[arg(last = true, value_name = "WORDS")]
    arguments: Vec<String>,
}

/// Splits text into words as a shell does, but expands nothing.
fn split_words(text: &str, what: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| format!("the job's {what} have a quote that is not closed"))
}

fn lines(list: Option<&Path>) -> Result<Vec<String>, String> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let text =
        std::fs::read_to_string(list).map_err(|error| format!("cannot read {}: {error}", list.display()))?;
    Ok(text.lines().map(|line| line.trim().into()).collect())
}

impl Request {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.folder.clone().unwrap_or_default().join(path);
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn arguments(&self) -> Result<Vec<String>, String> {
        split_words(&self.arguments.join(" "), "arguments")
    }

    /// Returns the environment variables, each as `NAME=VALUE`.
    pub fn environment(&self) -> Result<Vec<String>, String> {
        let all = match (&self.environment, &self.old_environment) {
            (Some(quoted), _) => split_words(quoted, "environment variables")?,
            (_, list) => list.iter().flat_map(|list| list.split(';')).map(String::from).collect(),
        };
        Ok(all.into_iter().filter(|entry| entry.find('=').is_some_and(|at| at > 0)).collect())
    }

    fn cores(&self) -> Result<Option<u32>, String> {
        let per_node = self.cores_per_node.filter(|cores| *cores > 0);
        if self.nodes > Some(1) || per_node.is_some() && self.cores > per_node {
            return Err("a job runs in one pod, so it can have only one node".into());
        }
        Ok(self.cores.max(per_node).filter(|cores| *cores > 0))
    }

    /// Returns the resources that the job requests. `gpu` is the resource name of a GPU.
    pub fn resources(&self, gpu: &str) -> Result<ResourceList, String> {
        let units = |count: u32| Quantity::from_units(count.into());
        let memory = self.memory_mib.map(|mib| Quantity::from_units(i128::from(mib) << 20).as_bytes());
        let amounts = [("cpu", self.cores()?.map(units)), ("memory", memory), (gpu, self.gpus.map(units))];
        let amounts = amounts.into_iter().filter_map(|(resource, amount)| Some((resource.into(), amount?)));
        Ok(amounts.filter(|(_, amount)| *amount > Quantity::default()).collect())
    }

    pub fn inputs(&self) -> Result<Vec<PathBuf>, String> {
        let names = lines(self.input_list.as_deref())?;
        Ok(names.iter().filter(|name| !name.is_empty()).map(|name| self.path(name)).collect())
    }

    /// Returns each output file's name in the job's folder, and its path on this host.
    pub fn outputs(&self) -> Result<Vec<(String, PathBuf)>, String> {
        let (names, remaps) = (lines(self.output_list.as_deref())?, lines(self.remap_list.as_deref())?);
        let outputs = names.into_iter().filter(|name| !name.is_empty()).enumerate().map(|(index, name)| {
            let target = self.path(remaps.get(index).filter(|it| !it.is_empty()).unwrap_or(&name));
            (name, target)
        });
        Ok(outputs.collect())
    }
}
