//! Signature Version 4 for one call to a JSON service. AWS's own crate would add some fifty others to the agent.

use aws_lc_rs::hmac;
use nodeprep_manifest::Digest;
use reqwest::Url;
use rusty_s3::Credentials;
use time::OffsetDateTime;

/// A POST with no query.
pub(super) struct Call<'a> {
    pub url: &'a Url,
    pub service: &'a str,
    pub region: &'a str,
    /// `Service.Operation`.
    pub target: &'a str,
    pub body: &'a str,
}

impl Call<'_> {
    /// Every header that it needs, the signature last.
    pub fn headers(&self, credentials: &Credentials, now: OffsetDateTime) -> Vec<(&'static str, String)> {
        let day = format!("{:04}{:02}{:02}", now.year(), u8::from(now.month()), now.day());
        let moment = format!("{day}T{:02}{:02}{:02}Z", now.hour(), now.minute(), now.second());
        // In the order of their names, as the signature takes them.
        let mut headers = vec![
            ("content-type", "application/x-amz-json-1.1".to_owned()),
            ("host", self.url.authority().to_owned()),
            ("x-amz-date", moment.clone()),
            ("x-amz-security-token", credentials.token().unwrap_or_default().to_owned()),
            ("x-amz-target", self.target.to_owned()),
        ];
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", self.url.path(), Digest::of(self.body).hex());
        let scope = [&day, self.region, self.service, "aws4_request"];
        let message = format!("AWS4-HMAC-SHA256\n{moment}\n{}\n{}", scope.join("/"), Digest::of(request).hex());
        let sign = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let key = scope.into_iter().fold(format!("AWS4{}", credentials.secret()).into_bytes(), sign);
        let (id, scope, signature) = (credentials.key(), scope.join("/"), hex::encode(sign(key, &message)));
        headers.push((
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"),
        ));
        headers
    }
}
