//! Takes user data apart as people write it, which is often not quite MIME.
//!
//! Templates leave out a part's headers, the blank line after them, or the last boundary. A strict
//! parser then loses a script's first lines, so only the decoding of a body is left to one.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use nodeprep_manifest::{MAX_MANIFEST_BYTES, Problem, text};

/// No tool nests parts or encodings nearly this deep.
const DEEPEST: usize = 8;

/// How the first line tells a part's type, where no header does.
const OPENINGS: [(&str, &str); 6] = [
    ("#!", "text/x-shellscript"),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#cloud-config", "text/cloud-config"),
    ("#include", "text/x-include-url"),
    ("## template: jinja", "text/jinja2"),
    ("<powershell>", "text/x-powershell"),
];

#[derive(Debug)]
pub struct Part {
    pub media_type: String,
    pub file_name: Option<String>,
    pub text: String,
}

pub fn parts(bytes: &[u8]) -> Result<Vec<Part>, Problem> {
    let text = unwrap(bytes)?;
    // Python's mail library starts with the line of a mailbox.
    let mailbox = text.strip_prefix("From ").and_then(|rest| rest.split_once('\n'));
    split(mailbox.map_or(&text, |(_, rest)| rest), 0)
}

/// The text inside any layers of base64 and gzip.
pub fn unwrap(bytes: &[u8]) -> Result<String, Problem> {
    let mut bytes = bytes.to_vec();
    for _ in 0..DEEPEST {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(&bytes[..]).take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut plain);
            read.map_err(|error| Problem::new(format!("its gzip is damaged: {error}"), "fetch it again"))?;
            if plain.len() > MAX_MANIFEST_BYTES {
                return Err(Problem::new("it unpacks to more than 16 MiB", "check that it is the right file"));
            }
            bytes = plain;
            continue;
        }
        let text = text::decode(&bytes)?;
        // A short command can be valid base64 too, but then it does not decode to text.
        let is_data = |inner: &Vec<u8>| {
            let is_text = |text: String| text.contains('\n') || text.starts_with('#') || text.contains("==");
            inner.starts_with(&[0x1f, 0x8b]) || text::decode(inner).is_ok_and(|text| is_text(text) || inner.len() > 16)
        };
        match text::from_base64(text.trim().trim_matches('"')).filter(is_data) {
            Some(inner) => bytes = inner,
            None if text.contains('\0') => return Err(Problem::new("it holds a NUL byte", "save it as UTF-8")),
            // An old editor may end every line in a carriage return alone.
            None if !text.trim_end().contains('\n') => return Ok(text.replace('\r', "\n")),
            None => return Ok(text),
        }
    }
    Err(too_deep())
}

fn too_deep() -> Problem {
    Problem::new("it is nested more than 8 deep", "check that it is the right file")
}

/// The header lines at the start of `text`, and what follows them.
fn headers(text: &str) -> (&str, &str) {
    let is_header = |line: &str| {
        let name = line.split_once(':').map_or("", |(name, _)| name).trim_start().to_lowercase();
        !name.contains(' ')
            && [
                "content-",
                "mime-version",
                "merge-type",
                "x-",
                "number-attachments",
                "subject",
                "date",
                "from",
                "message-id",
            ]
            .iter()
            .any(|known| name.starts_with(known))
    };
    let start = text.len() - text.trim_start().len();
    let (mut end, mut goes_on) = (start, false);
    for line in text[start..].split_inclusive('\n').take_while(|line| !line.trim().is_empty()) {
        if !(is_header(line) || goes_on && line.starts_with([' ', '\t'])) {
            break;
        }
        (end, goes_on) = (end + line.len(), line.trim_end().ends_with([';', ':']));
    }
    match end == start {
        true => ("", text.trim_start_matches('\n')),
        false => (&text[start..end], text[end..].trim_start_matches('\n')),
    }
}

fn split(text: &str, depth: usize) -> Result<Vec<Part>, Problem> {
    if depth > DEEPEST {
        return Err(too_deep());
    }
    let damaged = |error| Problem::new(format!("a MIME part is damaged: {error}"), "mend its headers or its encoding");
    let (head, body) = headers(text);
    let mended = format!("{}\n\n{body}", head.trim_end());
    let (fields, _) = mailparse::parse_headers(mended.as_bytes()).map_err(damaged)?;
    let field = |name: &str| mailparse::MailHeaderMap::get_first_value(&fields[..], name).unwrap_or_default();
    let media = mailparse::parse_content_type(&field("Content-Type"));
    if media.mimetype.starts_with("multipart/") {
        let boundary = media
            .params
            .get("boundary")
            .ok_or_else(|| Problem::new("its multipart header names no boundary", "add `boundary=`"))?;
        let parts = sections(body, boundary).into_iter().map(|section| split(&section, depth + 1));
        return Ok(parts.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect());
    }
    let text = match field("Content-Transfer-Encoding").trim().to_lowercase().as_str() {
        "base64" | "quoted-printable" => {
            unwrap(&mailparse::parse_mail(mended.as_bytes()).and_then(|part| part.get_body_raw()).map_err(damaged)?)?
        }
        _ if media.mimetype == "application/node.eks.aws" => unwrap(body.as_bytes())?,
        _ => body.to_owned(),
    };
    let is_vague = ["", "text/plain", "text/x-not-multipart", "application/gzip", "application/x-gzip"]
        .contains(&media.mimetype.as_str());
    let media_type = if is_vague { guess(&text).into() } else { media.mimetype };
    let file_name = mailparse::parse_content_disposition(&field("Content-Disposition")).params.remove("filename");
    Ok(Vec::from_iter((!text.trim().is_empty()).then_some(Part { media_type, file_name, text })))
}

/// What stands between the boundaries. Without any boundary, all of it is one section.
fn sections(body: &str, boundary: &str) -> Vec<String> {
    let (mut sections, mut is_closed) = (vec![String::new()], false);
    for line in body.split_inclusive('\n') {
        let mark = line.trim().strip_prefix("--").and_then(|rest| rest.strip_prefix(boundary));
        match (mark, sections.last_mut()) {
            (Some(end @ ("" | "--")), Some(section)) => {
                // The line break before a boundary belongs to the boundary.
                section.pop();
                sections.push(String::new());
                is_closed = end == "--";
            }
            (_, Some(section)) if !is_closed => *section += line,
            _ => {}
        }
    }
    // A preamble is prose, unless it is a script that lacks its boundary.
    let skips = usize::from(sections.len() > 1 && !sections[0].trim_start().starts_with('#'));
    sections.split_off(skips)
}

fn is_yaml_key(line: &str) -> bool {
    line.split_whitespace()
        .next()
        .and_then(|word| word.strip_suffix(':'))
        .is_some_and(|key| key.starts_with(char::is_alphabetic))
}

fn guess(text: &str) -> &'static str {
    let opening = OPENINGS.iter().find(|(opening, _)| text.trim_start().starts_with(opening));
    let has_line = |start: &str| text.lines().any(|line| line.trim_start().starts_with(start));
    match opening {
        Some((_, media_type)) => media_type,
        None if text.contains("node.eks.aws/") && !text.contains("<<") => "application/node.eks.aws",
        None if has_line("[settings") => "application/toml",
        None if text.trim_start().starts_with("{\"") || text.trim_start().starts_with("{\n") => "application/json",
        None if text.lines().find(|line| !line.starts_with(['#', '-'])).is_some_and(is_yaml_key) => "application/yaml",
        None => "text/x-shellscript",
    }
}
