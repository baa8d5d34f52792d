//! The logic of `roadstead doctor` and `roadstead uninstall`, which work from outside the controller.

pub mod doctor;
pub mod uninstall;

use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Object, Source};

/// Collects what `pick` returns for each object that `source` selects. A kind that is not served has no objects.
pub async fn list_if_served<T>(
    client: &Client,
    source: &Source,
    mut pick: impl FnMut(Object) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut picked = Vec::new();
    match client.list(source, |object| picked.extend(pick(object))).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(picked),
    }
}
