//! `roadstead dashboard`: serves the web page of `crate::dashboard` until it is interrupted.

use anyhow::{Context, Result};

use super::target::{Namespaces, Target};
use super::{print, until_signal};
use crate::dashboard::Dashboard;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// The port to listen on, at 127.0.0.1 [default: any free port].
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let api = args.target.connect().await?;
    let scope = args.namespaces.or_all_visible(&api).await;
    api.clusters(&scope, "").await?;
    let port = args.port.unwrap_or(0);
    let dashboard =
        Dashboard::bind(api, scope, port).with_context(|| format!("cannot listen on --port {port}"))?;
    let address = &dashboard.address;
    print(format!(
        "{address}\nOpen that address. Whoever has it sees what you may see. Press Ctrl-C to stop."
    ))?;
    until_signal(async { Ok(dashboard.serve().await?) }).await.map(drop)
}
