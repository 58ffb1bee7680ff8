//! Reads a table of points, one a line, as spreadsheets and scripts save it.
//!
//! Columns are set apart by tabs, semicolons, bars, commas or spaces. Blank lines, # comments, lines
//! of text above the table, and columns of text are passed over. Anything else is an error.

use anyhow::{Context, Result, bail, ensure};

pub struct Points {
    pub values: Vec<f64>,
    pub dimensions: usize,
}

/// The last line with a decimal point, with a comma, and with a comma that cannot mark thousands.
#[derive(Default)]
struct Marks {
    point: Option<usize>,
    comma: Option<usize>,
    decimal_comma: Option<usize>,
}

pub fn read(path: &str) -> Result<Points> {
    let text = std::fs::read_to_string(path).with_context(|| path.to_owned())?;
    ensure!(!text.contains('\0'), "{path} is not UTF-8 text: save it as CSV in UTF-8");
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut values, mut marks) = (Vec::new(), Marks::default());
    let mut first: Option<(usize, Vec<Option<f64>>)> = None;
    for (line, number) in text.split(['\r', '\n']).zip(1..) {
        // Within the table, #N/A and its like are a spreadsheet's errors.
        let is_error = |rest: &str| first.is_some() && rest.starts_with(char::is_uppercase);
        let fields = fields(line);
        if fields.is_empty() || line.strip_prefix('#').is_some_and(|rest| !is_error(rest)) {
            continue;
        }
        let row = fields.iter().map(|field| marks.parse(field, number));
        let row = row.collect::<Result<Vec<_>>>().with_context(|| format!("{path}:{number}"))?;
        if first.is_none() && row.iter().all(Option::is_none) {
            continue;
        }
        let (first_line, first_row) = first.get_or_insert_with(|| (number, row.clone()));
        let is_number = |row: &[Option<f64>], at| matches!(row.get(at), Some(Some(_)));
        let mut columns = 0..row.len().max(first_row.len());
        if let Some(at) = columns.find(|&at| is_number(&row, at) != is_number(first_row, at)) {
            let place = format!("{path}:{number}: column {}", at + 1);
            bail!("{place} is a plain number either here or in line {first_line}, not in both");
        }
        values.extend(row.into_iter().flatten());
    }
    let (_, row) = first.with_context(|| format!("{path} has no points"))?;
    if let Some(line) =
        marks.comma.filter(|_| marks.point.is_some() || marks.decimal_comma.is_none())
    {
        let advice = "use decimal points only";
        bail!("{path}:{line}: a comma in a number may mark thousands or decimals: {advice}");
    }
    for (_, column) in row.iter().zip(1..).filter(|(value, _)| value.is_none()) {
        eprintln!("{path}: column {column} is text, and left out");
    }
    Ok(Points { values, dimensions: row.iter().flatten().count() })
}

/// A line's fields, without the spaces and quotes around them or empty ones at the end.
fn fields(line: &str) -> Vec<&str> {
    let unquoted = |mark: &char| line.split('"').step_by(2).any(|part| part.contains(*mark));
    let separator = "\t;|,".chars().find(unquoted).unwrap_or(' ');
    let mut quoted = false;
    let parts = line.split(|letter| {
        quoted ^= letter == '"';
        letter == separator && !quoted
    });
    let parts = parts.filter(|part| separator != ' ' || !part.is_empty());
    let mut fields: Vec<_> = parts.map(|part| part.trim_matches([' ', '"'])).collect();
    while fields.pop_if(|last| last.is_empty()).is_some() {}
    fields
}

impl Marks {
    /// The field's value, or `None` if it is text.
    fn parse(&mut self, field: &str, line: usize) -> Result<Option<f64>> {
        let parsed = field.replacen(',', ".", 1).parse::<f64>().ok();
        let Some(value) = parsed.filter(|value| value.is_finite()) else {
            let numeric =
                field.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit());
            let lettered = field.contains(|letter: char| letter.is_ascii_alphabetic());
            ensure!(!numeric || lettered, "write {field:?} as a plain number");
            return Ok(None);
        };
        if field.contains('.') {
            self.point = Some(line);
        }
        if let Some((_, decimals)) = field.split_once(',') {
            self.comma = Some(line);
            if decimals.len() != 3 || value.abs() < 1.0 {
                self.decimal_comma = Some(line);
            }
        }
        Ok(Some(value))
    }
}
