//! What the BLAHP asks for when it submits a job.

use std::path::{Path, PathBuf};

use roadstead_api::quantity::{Quantity, ResourceList};

/// The options are those of the BLAHP's own scripts.
#[derive(clap::Args)]
#[command(disable_help_flag = true, args_override_self = true)]
pub struct Request {
    /// The executable.
    #[arg(short = 'c', value_name = "FILE")]
    pub command: PathBuf,
    /// With no, it is in the image already.
    #[arg(short = 's', value_name = "yes|no")]
    pub stage_command: Option<String>,
    /// The folder that other paths start from.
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
    /// A list of input files.
    #[arg(short = 'I', value_name = "FILE")]
    input_list: Option<PathBuf>,
    /// A list of output files.
    #[arg(short = 'O', value_name = "FILE")]
    output_list: Option<PathBuf>,
    /// A list of where each of those goes.
    #[arg(short = 'R', value_name = "FILE")]
    remap_list: Option<PathBuf>,
    /// An X.509 proxy.
    #[arg(short = 'x', value_name = "FILE")]
    pub proxy: Option<PathBuf>,
    /// The environment, as quoted words.
    #[arg(short = 'V', value_name = "WORDS", allow_hyphen_values = true)]
    environment: Option<String>,
    /// The same, with semicolons between them.
    #[arg(short = 'v', value_name = "LIST", allow_hyphen_values = true)]
    old_environment: Option<String>,
    /// The batch queue.
    #[arg(short = 'q')]
    pub queue: Option<String>,
    /// The project.
    #[arg(short = 'A')]
    pub project: Option<String>,
    /// Cores in all.
    #[arg(short = 'n', value_name = "COUNT")]
    cores: Option<u32>,
    /// Cores on each node.
    #[arg(short = 'S', value_name = "COUNT")]
    cores_per_node: Option<u32>,
    /// Nodes. A job can have only one.
    #[arg(short = 'h', value_name = "COUNT")]
    nodes: Option<u32>,
    /// With yes, the job gets a whole node.
    #[arg(short = 'z', value_name = "yes|no")]
    whole_nodes: Option<String>,
    /// Memory.
    #[arg(short = 'm', value_name = "MB")]
    memory_mib: Option<u32>,
    /// GPUs.
    #[arg(short = 'g', value_name = "COUNT")]
    gpus: Option<u32>,
    /// Wall time.
    #[arg(short = 't', value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=1_000_000_000))]
    pub seconds: Option<u32>,
    /// Options that mean nothing here.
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

/// Quotes are read as a shell reads them, but nothing is expanded.
fn words(text: &str, what: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| format!("the job's {what} have a quote that is not closed"))
}

fn lines(list: Option<&Path>) -> Result<Vec<String>, String> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let text =
        std::fs::read_to_string(list).map_err(|error| format!("cannot read {}: {error}", list.display()))?;
    Ok(text.lines().map(|line| line.trim().into()).collect())
}

impl Request {
    pub fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        let path = self.folder.clone().unwrap_or_default().join(written);
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn arguments(&self) -> Result<Vec<String>, String> {
        words(&self.arguments.join(" "), "arguments")
    }

    /// Each as `NAME=VALUE`.
    pub fn environment(&self) -> Result<Vec<String>, String> {
        let all = match (&self.environment, &self.old_environment) {
            (Some(quoted), _) => words(quoted, "environment variables")?,
            (_, list) => list.iter().flat_map(|list| list.split(';')).map(String::from).collect(),
        };
        Ok(all.into_iter().filter(|each| each.find('=').is_some_and(|at| at > 0)).collect())
    }

    fn cores(&self) -> Result<Option<u32>, String> {
        let is_spread = self.cores.zip(self.cores_per_node).is_some_and(|(all, each)| each > 0 && all > each);
        match is_spread || self.nodes.is_some_and(|nodes| nodes > 1) {
            true => Err("a job runs in one pod, so it can have only one node".into()),
            false => Ok(self.cores.max(self.cores_per_node).filter(|cores| *cores > 0)),
        }
    }

    pub fn wants_whole_node(&self) -> bool {
        self.whole_nodes.as_deref() == Some("yes")
    }

    /// The resources that it names. `gpu` is the one that stands for a GPU.
    pub fn resources(&self, gpu: &str) -> Result<ResourceList, String> {
        let whole = |count: u32| Quantity::from_units(count.into());
        let memory = self.memory_mib.map(|mib| Quantity::from_units(i128::from(mib) << 20).as_bytes());
        let named = [("cpu", self.cores()?.map(whole)), ("memory", memory), (gpu, self.gpus.map(whole))];
        let named = named.into_iter().filter_map(|(resource, amount)| Some((resource.into(), amount?)));
        Ok(named.filter(|(_, amount)| *amount > Quantity::default()).collect())
    }

    pub fn inputs(&self) -> Result<Vec<PathBuf>, String> {
        Ok(lines(self.input_list.as_deref())?
            .iter()
            .filter(|it| !it.is_empty())
            .map(|it| self.path(it))
            .collect())
    }

    /// Each one's name in the job's folder, and where it goes here.
    pub fn outputs(&self) -> Result<Vec<(String, PathBuf)>, String> {
        let (names, remaps) = (lines(self.output_list.as_deref())?, lines(self.remap_list.as_deref())?);
        let each = names.into_iter().filter(|name| !name.is_empty()).enumerate().map(|(index, name)| {
            let target = self.path(remaps.get(index).filter(|it| !it.is_empty()).unwrap_or(&name));
            (name, target)
        });
        Ok(each.collect())
    }
}
