//! `roadstead dashboard`.

use anyhow::Context;

use super::target::{Namespaces, Target};
use super::{say, unless_stopped};
use crate::dashboard::Dashboard;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// The port on 127.0.0.1 [default: any that is free].
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inquiry = args.target.connect().await?;
    let within = args.namespaces.or_widest(&inquiry).await;
    inquiry.clusters(&within, "").await?;
    let port = args.port.unwrap_or(0);
    let dashboard =
        Dashboard::bind(inquiry, within, port).with_context(|| format!("cannot listen on --port {port}"))?;
    say(format!(
        "{}\nOpen that address. Whoever has it sees what you may see. Press Ctrl-C to stop.",
        dashboard.address()
    ))?;
    unless_stopped(async { Ok(dashboard.serve().await?) }).await.map(drop)
}
