//! Reads the store's record of the pinned agent.

use std::time::Duration;

use nodeprep_aws::Aws;
use nodeprep_core::{Error, Result, fleet::Fleet, release::pin, style::span};
use nodeprep_manifest::{keys::PublicKey, published::Pins, store::Address};

use super::{block_on, connect, has_region, objects::Objects, web_store};

/// Enough to get credentials and read an object. With no network, the SDK's own retries take most of a minute.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(8);

pub async fn published(
    aws: &Aws,
    objects: Objects<'_>,
    fleet: &Fleet,
    signer: Option<&PublicKey>,
) -> Result<Option<Pins>> {
    pin::published(fleet, signer, async |place| objects.read(aws, place).await).await
}

/// The same, for a command that otherwise works offline. It soon gives up if it `can_do_without`.
pub fn look_up_published(
    fleet: &Fleet,
    signer: &PublicKey,
    can_do_without: bool,
) -> Result<Option<Pins>> {
    block_on(async {
        let reading = connect_and_read(fleet, signer);
        if !can_do_without {
            return reading.await;
        }
        match tokio::time::timeout(OFFLINE_PATIENCE, reading).await {
            Ok(published) => published,
            Err(_) => Err(Error::failed(
                format!("the store gave no answer within {}", span(OFFLINE_PATIENCE)),
                "run this where it can be reached",
            )),
        }
    })
}

async fn connect_and_read(fleet: &Fleet, signer: &PublicKey) -> Result<Option<Pins>> {
    match &fleet.store {
        None => Ok(None),
        Some(Address::S3(_)) if !has_region(fleet) => {
            Err(Error::failed("no region is set", "set `cluster.region`"))
        }
        Some(Address::S3(_)) => {
            let aws = connect(fleet).await?;
            published(&aws, Objects::Remote, fleet, Some(signer)).await
        }
        Some(Address::Web(_)) => {
            let read = async |place: &Address| web_store::get(&place.to_string()).await;
            pin::published(fleet, Some(signer), read).await
        }
    }
}
