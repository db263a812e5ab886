//! `nodeprep import`.

use std::path::{Path, PathBuf};

use nodeprep_core::{
    Error, Result, files,
    import::MAX_BYTES,
    import::{FORMATS, Format},
    style::WARN,
};
use serde_json::json;

use super::{Answer, one_of};
use crate::output;

#[derive(clap::Args)]
pub struct Import {
    /// What the file is
    #[arg(value_parser = one_of(&FORMATS, |format| (format.name, format.about)))]
    format: Format,
    /// The file, or - for standard input
    #[arg(value_name = "FILE")]
    input: PathBuf,
}

impl Import {
    pub fn run(&self) -> Result<Answer> {
        let path = if self.input == Path::new("-") { Path::new("/dev/stdin") } else { &self.input };
        let input = files::read(path, MAX_BYTES).map_err(Error::Invalid)?;
        let imported = self.format.import(&input)?.map_err(Error::in_file(path))?;
        for what in &imported.left_out {
            output::say(format_args!("{WARN}not carried over{WARN:#}: {what}\n"));
        }
        let json = json!({ "fleet_file": imported.text, "left_out": imported.left_out });
        Ok(Answer::new(imported.text, json))
    }
}
