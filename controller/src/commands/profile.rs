//! `nodeprep profile`.

use nodeprep_core::{Error, Result, fleet::profiles};
use serde_json::json;

use super::Answer;

#[derive(clap::Args)]
pub struct Profile {
    /// The profile to print; without one, they are listed
    name: Option<String>,
}

impl Profile {
    pub fn run(&self) -> Result<Answer> {
        let Some(name) = &self.name else {
            return Ok(list());
        };
        let profile = profiles::named(name).map_err(Error::Invalid)?;
        let json = json!({ "name": profile.name, "about": profile.about, "text": profile.text });
        Ok(Answer::new(profile.text.into(), json))
    }
}

fn list() -> Answer {
    let names = profiles::ALL.iter().map(|profile| profile.name.len());
    let width = names.max().unwrap_or(0);
    let mut text = String::new();
    let mut all = Vec::new();
    for profiles::Profile { name, about, .. } in profiles::ALL {
        text += &format!("{name:width$}  {about}\n");
        all.push(json!({ "name": name, "about": about }));
    }
    text += &format!(
        "\nUse one with `include = [\"{}NAME\"]`.\n",
        profiles::PREFIX
    );
    Answer::new(text, json!({ "profiles": all }))
}
