//! Text as people save it.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};

use crate::Problem;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, dropping the mark and turning CRLF into LF.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|&b| b == b'\n').count();
                return Err(Problem::new(format!("line {line} is not UTF-8"), "save the file as UTF-8"));
            }
        },
    };
    // A file that was converted twice has two CRs.
    let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
    Ok(lines
        .flat_map(|line| line.strip_suffix('\n').map_or([line, ""], |line| [line.trim_end_matches('\r'), "\n"]))
        .collect())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .ok()
        .filter(|_| odd.is_empty())
        .ok_or_else(|| Problem::new("the text is broken UTF-16", "save the file as UTF-8"))
}

/// Standard base64, padded, on one line.
pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// Decodes standard or URL-safe base64, wrapped or not, padded or not.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let packed: Vec<u8> = text.bytes().filter(|b| !b.is_ascii_whitespace()).collect();
    [alphabet::STANDARD, alphabet::URL_SAFE]
        .iter()
        .find_map(|letters| GeneralPurpose::new(letters, LENIENT).decode(&packed).ok())
}

/// The PEM blocks in `text`, however they are indented or spaced. Text around them is passed over.
pub(crate) fn pem_blocks(text: &str) -> Result<Vec<pem::Pem>, Problem> {
    let lines: Vec<&str> = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let count = |marker| text.matches(marker).count();
    pem::parse_many(lines.join("\n"))
        .ok()
        .filter(|blocks| blocks.len() == count("-----BEGIN ") && blocks.len() == count("-----END "))
        .ok_or_else(|| {
            Problem::new("a PEM block is damaged or cut short", "copy it again, with its BEGIN and END lines")
        })
}

/// One PEM block with LF line ends.
pub(crate) fn pem_block(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(tag, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// "1 disk", "2 disks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
