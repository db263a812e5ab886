//! `nodeprep import`.

use std::path::{Path, PathBuf};

use clap::builder::PossibleValue;
use serde_json::json;

use super::Answer;
use crate::{
    Error, Result, files,
    import::{FORMATS, Format, MAX_BYTES},
    style::WARN,
};

#[derive(clap::Args)]
pub struct Import {
    /// What the file is
    format: Format,
    /// The file, or - for standard input
    #[arg(value_name = "FILE")]
    input: PathBuf,
}

impl clap::ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}

impl Import {
    pub fn run(&self) -> Result<Answer> {
        let path = if self.input == Path::new("-") { Path::new("/dev/stdin") } else { &self.input };
        let input = files::read(path, MAX_BYTES).map_err(Error::Invalid)?;
        let imported = self.format.import(&input)?.map_err(Error::in_file(path))?;
        for what in &imported.left_out {
            anstream::eprintln!("{WARN}not carried over{WARN:#}: {what}");
        }
        let json = json!({ "fleet_file": imported.text, "left_out": imported.left_out });
        Ok(Answer::new(imported.text, json))
    }
}
