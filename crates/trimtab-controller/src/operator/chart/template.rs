//! Writes one object as a Go template. Its own text stays text.

use serde_json::{Map, Value};
use trimtab_core::{internal::text::escape_in_json, yaml};

// Valid names, which the template replaces wherever they occur.
pub(super) const NAME: &str = "xchartnamex";
pub(super) const NAMESPACE: &str = "xchartnamespacex";
pub(super) const WATCHED: &str = "xchartwatchedx";

/// Opens a loop in which [`WATCHED`] has a value.
pub(super) const EACH_WATCHED: &str = "{{- range $watched := $.Values.watchNamespaces }}";

/// Puts numbered placeholders into an object, and replaces them in its YAML.
pub(super) struct Template<'a> {
    chart: &'a str,
    parts: Vec<Part>,
}

enum Part {
    /// Takes the place of a key or a value.
    Inline(String),
    /// Takes the place of a whole line, at its indentation.
    Lines(Box<dyn Fn(usize) -> Vec<String>>),
}

impl<'a> Template<'a> {
    pub(super) fn new(chart: &'a str) -> Self {
        Self { chart, parts: Vec::new() }
    }

    /// As a key, it is sorted after all others, so it is never on the line that starts an item.
    fn add(&mut self, part: Part) -> String {
        self.parts.push(part);
        placeholder(self.parts.len() - 1)
    }

    /// A value that the `pipeline` prints.
    pub(super) fn value(&mut self, pipeline: &str) -> Value {
        self.add(Part::Inline(format!("{{{{ {pipeline} }}}}"))).into()
    }

    /// A value that one of the chart's helpers prints.
    pub(super) fn helper(&self, name: &str) -> String {
        format!("include \"{}.{name}\" $", self.chart)
    }

    /// Adds the entries or items that `pipeline` gives to the field `key` of `parent`. Without any,
    /// a field that the object does not have is left out.
    pub(super) fn extend(&mut self, parent: &mut Value, key: &str, pipeline: &str) {
        let (open, key_line) = (format!("{{{{- with {pipeline} }}}}"), format!("{key}:"));
        let is_new = parent.get(key).is_none();
        let line = self.add(Part::Lines(Box::new(move |indent| {
            let indent = if is_new { indent + 2 } else { indent };
            let body = format!("{{{{- toYaml . | nindent {indent} }}}}");
            let lines = [open.clone()].into_iter().chain(is_new.then(|| key_line.clone()));
            lines.chain([body, "{{- end }}".into()]).collect()
        })));
        match if is_new { parent } else { &mut parent[key] } {
            Value::Array(items) => items.push(line.into()),
            map => map[line] = Value::Null,
        }
    }

    pub(super) fn render(mut self, object: Value) -> String {
        let mut text = String::new();
        for line in yaml::to_string(&self.protect(object)).split_terminator('\n') {
            let (mut lines, content) = (vec![line.to_owned()], line.trim_start());
            let indent = line.len() - content.len();
            for (at, part) in self.parts.iter().enumerate().filter(|_| line.contains(PREFIX)) {
                match part {
                    _ if !line.contains(&placeholder(at)) => {}
                    Part::Inline(inline) => lines[0] = lines[0].replace(&placeholder(at), inline),
                    Part::Lines(new) => {
                        lines =
                            new(indent).iter().map(|it| format!("{:indent$}{it}", "")).collect();
                    }
                }
            }
            text.extend(lines.into_iter().map(|line| line + "\n"));
        }
        text
    }

    /// Replaces each string that holds a name, or that Helm would not leave as it is.
    fn protect(&mut self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.item(item)).collect(),
            Value::Object(map) => {
                let entry = |(key, value)| (self.text(key), self.protect(value));
                Map::from_iter(map.into_iter().map(entry)).into()
            }
            other => other,
        }
    }

    fn item(&mut self, item: Value) -> Value {
        let Some(text) = item.as_str().filter(|text| text.contains(WATCHED)) else {
            return self.protect(item);
        };
        let lines =
            vec![EACH_WATCHED.into(), format!("- {}", self.quoted(text)), "{{- end }}".into()];
        self.add(Part::Lines(Box::new(move |_| lines.clone()))).into()
    }

    fn text(&mut self, text: String) -> String {
        // Helm removes `<no value>` from whatever it has rendered.
        match [NAME, NAMESPACE, WATCHED, "{{", "<no value>"].iter().any(|it| text.contains(it)) {
            true => self.add(Part::Inline(self.quoted(&text))),
            false => text,
        }
    }

    fn quoted(&self, text: &str) -> String {
        let is_special =
            |c: char| c.is_control() || "{<\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c);
        escape_in_json(&Value::from(text).to_string(), is_special)
            .replace(NAMESPACE, "{{ $.Release.Namespace }}")
            .replace(NAME, &format!("{{{{ {} }}}}", self.helper("name")))
            .replace(WATCHED, "{{ $watched }}")
    }
}

const PREFIX: &str = "zzchartpart";

fn placeholder(index: usize) -> String {
    format!("{PREFIX}{index:05}")
}
