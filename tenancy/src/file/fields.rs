//! Reads typed values out of a TOML document and collects what is wrong with them.
//!
//! Serde's derived readers are no use for a file of keys: their errors quote the offending value.
//! Nothing here copies text from the file into a message.

use std::{fmt::Display, str::FromStr};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{Problem, Problems, Source};

pub type Value<'i> = Spanned<DeValue<'i>>;

#[derive(Clone, Copy)]
pub struct Table<'t> {
    pub fields: &'t DeTable<'t>,
    pub offset: usize,
}

impl<'t> Table<'t> {
    pub fn get(self, field: &str) -> Option<&'t Value<'t>> {
        self.fields.get(field)
    }

    /// The name and offset of each field that is not among `known`.
    fn others(self, known: &[&str]) -> impl Iterator<Item = (&'t str, usize)> {
        let fields = self.fields.keys().map(|key| (&**key.get_ref(), key.span().start));
        fields.filter(|(field, _)| !known.contains(field))
    }
}

pub struct Reader<'a> {
    source: &'a Source<'a>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        Self { source, errors: Vec::new(), warnings: Vec::new() }
    }

    /// The warnings of a usable file, or the errors of an unusable one.
    pub fn finish(mut self) -> Result<Vec<Problem>, Problems> {
        self.errors.sort_by_key(|problem| problem.line);
        self.warnings.sort_by_key(|problem| problem.line);
        if self.errors.is_empty() { Ok(self.warnings) } else { Err(Problems(self.errors)) }
    }

    pub fn line(&self, offset: usize) -> usize {
        self.source.line(offset)
    }

    pub fn error(&mut self, offset: usize, message: impl Display) {
        self.errors.push(self.source.problem(offset, message));
    }

    pub fn warn(&mut self, offset: usize, message: impl Display) {
        self.warnings.push(self.source.problem(offset, message));
    }

    /// For tables that the server reads too. It ignores fields that it does not know, so a file in
    /// use may hold notes such as `owner`. Only a near miss of a real field is an error.
    pub fn lenient_fields(&mut self, table: Table, known: &[&str]) {
        for (field, offset) in table.others(known) {
            match known.iter().find(|known| resembles(field, known)) {
                Some(meant) => {
                    self.error(offset, format!("unknown field; did you mean `{meant}`?"))
                }
                None => self.warn(offset, "this field means nothing to sandgate and is ignored"),
            }
        }
    }

    pub fn strict_fields(&mut self, table: Table, known: &[&str]) {
        for (field, offset) in table.others(known) {
            let fix = match known.iter().find(|known| resembles(field, known)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("use one of `{}`", known.join("`, `")),
            };
            self.error(offset, format!("unknown field; {fix}"));
        }
    }

    pub fn misplaced_fields(&mut self, table: Table, fields: &[&str], fix: &str) {
        for field in fields {
            if let Some(value) = table.get(field) {
                self.error(value.span().start, format!("`{field}` is out of place; {fix}"));
            }
        }
    }

    pub fn required<'t>(
        &mut self,
        table: Table<'t>,
        field: &str,
        example: &str,
    ) -> Option<&'t Value<'t>> {
        let value = table.get(field);
        if value.is_none() {
            self.error(table.offset, format!("`{field}` is missing; add `{example}`"));
        }
        value
    }

    pub fn string<'t>(&mut self, value: &'t Value, field: &str) -> Option<&'t str> {
        let text = value.get_ref().as_str();
        text.or_else(|| {
            self.wrong_type(value, "string", &format!("put the `{field}` value in quotes"))
        })
    }

    pub fn parse<T: FromStr<Err: Display>>(&mut self, value: &Value, field: &str) -> Option<T> {
        let parsed = self.string(value, field)?.parse();
        parsed.map_err(|error| self.error(value.span().start, error)).ok()
    }

    pub fn array<'t>(&mut self, value: &'t Value<'t>, fix: &str) -> Option<&'t [Value<'t>]> {
        let items = value.get_ref().as_array().map(|items| &**items);
        items.or_else(|| self.wrong_type(value, "array", fix))
    }

    pub fn table<'t>(&mut self, value: &'t Value<'t>, fix: &str) -> Option<Table<'t>> {
        let offset = value.span().start;
        let table = value.get_ref().as_table().map(|fields| Table { fields, offset });
        table.or_else(|| self.wrong_type(value, "table", fix))
    }

    fn wrong_type<T>(&mut self, value: &Value, expected: &str, fix: &str) -> Option<T> {
        let found = value.get_ref().type_str();
        self.error(value.span().start, format!("expected {expected}, found {found}; {fix}"));
        None
    }
}

/// Whether `field` is `known` in another case or with a slip of the finger. Short names get one
/// slip, or `team` and `note` would count as `name`.
fn resembles(field: &str, known: &str) -> bool {
    let slips = if known.len() > 6 { 2 } else { 1 };
    field.len().abs_diff(known.len()) <= slips
        && strsim::osa_distance(&field.to_ascii_lowercase(), known) <= slips
}
