//! Puts into the store what user data refers to. No such object is ever overwritten.

use nodeprep_core::{Error, Result, plan::stored::Item, planner::objects, release::BuildInputs};
use nodeprep_manifest::store::Address;

use super::{objects::SignedStore, web_store};

/// Losing a race is fine, if the winner wrote the same thing. But its write may then fail too.
const ATTEMPTS: usize = 3;

pub async fn upload(
    store: &SignedStore<'_>,
    inputs: &BuildInputs,
    place: &Address,
    item: &Item,
) -> Result<()> {
    let SignedStore { aws, signer, .. } = *store;
    let content: Vec<u8> = match item {
        Item::Agent(name, _) => objects::binary(inputs, name, place)
            .map_err(Error::Invalid)?
            .into(),
        Item::AgentRecord(record, _) => signer.sign(aws, record.unsigned()).await?.to_json().into(),
        Item::Manifest(draft, _) => signer.sign(aws, draft.unsigned()).await?.to_json().into(),
    };
    if store.objects.path(place).is_some() {
        return store.objects.write(aws, place, &content).await;
    }
    for _ in 0..ATTEMPTS {
        match place {
            Address::S3(place) => {
                if aws
                    .create_object(&place.bucket, &place.key, &content)
                    .await?
                {
                    return Ok(());
                }
            }
            Address::Web(url) => web_store::put(url, &content, false).await?,
        }
        let found = store.objects.read(aws, place).await?;
        match objects::is_there(item, place, found.as_deref()) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(problem) => return Err(Error::Checks(vec![problem])),
        }
    }
    Err(Error::failed(
        format!("{place} is not there after it was written"),
        "run this again",
    ))
}
