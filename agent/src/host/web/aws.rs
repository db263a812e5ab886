//! Requests to S3, Parameter Store and Secrets Manager, signed with the instance's role.

use std::time::Duration;

use nodeprep_manifest::{
    Keeper, Secret,
    report::Code,
    store::{Location, s3_host, service_host},
    text,
};
use reqwest::{Url, redirect::Policy};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{Endpoints, Miss, Way, http, sigv4};

const SECRET_TIMEOUT: Duration = Duration::from_secs(15);
/// A secret is at most 64 KiB, which JSON may spell in six times that.
const SECRET_ANSWER_BYTES: u64 = 512 << 10;

impl Endpoints {
    fn credentials(&self) -> Result<Credentials, Miss> {
        let ask = |name: &str| self.metadata(&format!("iam/security-credentials/{name}"));
        let read = || {
            let answer: Value = serde_json::from_str(&ask(&ask("")?)?).unwrap_or_default();
            let field = |name: &str| answer[name].as_str().ok_or(format!("the metadata service gave no {name}"));
            Ok(Credentials::new_with_token(field("AccessKeyId")?, field("SecretAccessKey")?, field("Token")?))
        };
        read().map_err(|why: String| Miss::passing(why).coded(Code::MetadataFailed))
    }

    /// The signed address of the object at an `s3://` URL.
    pub(super) fn presigned(&self, way: &Way, url: &str) -> Result<Url, Miss> {
        let (location, region): (Location, _) = (url.parse().map_err(Miss::lasting)?, way.region()?);
        let style = if self.s3.is_none() && location.has_own_host() { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let endpoint = self.s3.clone().unwrap_or_else(|| format!("https://{}", s3_host(&region)));
        let endpoint = endpoint.parse().map_err(|_| Miss::lasting("S3's endpoint is not a URL"))?;
        let bucket = Bucket::new(endpoint, style, location.bucket, region).map_err(Miss::lasting)?;
        Ok(bucket.get_object(Some(&self.credentials()?), &location.key).sign(Duration::from_secs(300)))
    }

    /// One attempt to fetch a secret's whole value.
    pub(crate) fn secret(&self, way: &Way, secret: &Secret) -> Result<Vec<u8>, Miss> {
        let (endpoint, target, body) = match secret.keeper {
            Keeper::Ssm => (&self.ssm, "AmazonSSM.GetParameter", json!({ "Name": secret.id, "WithDecryption": true })),
            Keeper::SecretsManager => {
                (&self.secrets_manager, "secretsmanager.GetSecretValue", json!({ "SecretId": secret.id }))
            }
        };
        let (service, region) =
            (secret.keeper.as_str(), secret.region().map_or_else(|| way.region(), |r| Ok(r.into()))?);
        let url = endpoint.clone().unwrap_or_else(|| format!("https://{}", service_host(service, &region)));
        let url: Url = url.parse().map_err(|_| Miss::lasting(format!("the endpoint of {service} is not a URL")))?;
        let call = sigv4::Call { url: &url, service, region: &region, target, body: &body.to_string() };
        let mut request = way.client(Policy::none(), SECRET_TIMEOUT)?.post(url.clone()).body(call.body.to_owned());
        for (name, value) in call.headers(&self.credentials()?, OffsetDateTime::now_utc()) {
            request = request.header(name, value);
        }
        let answer: Value = serde_json::from_slice(&http::read(request, SECRET_ANSWER_BYTES)?).unwrap_or_default();
        let string = answer["Parameter"]["Value"].as_str().or(answer["SecretString"].as_str());
        let value = string.map(Into::into).or_else(|| text::from_base64(answer["SecretBinary"].as_str()?));
        value.ok_or_else(|| Miss::passing("the answer holds no value"))
    }
}
