//! The steps as a Mermaid flowchart.

use crate::outline::{Outline, StepOutline};

/// An arrow leads to the step that waits. It is dotted where that waits only for the apply.
pub(crate) fn mermaid(outlines: &[Outline]) -> String {
    let mut text = String::from("flowchart TD\n");
    for (parent, outline) in outlines.iter().enumerate() {
        let id = |step: &usize| format!("p{parent}s{step}");
        text += &format!("  subgraph p{parent}[\"{}\"]\n", label(&outline.kind.resource().kind));
        for (at, StepOutline { name, makes, after, after_applied, .. }) in (0..).zip(&outline.steps)
        {
            let makes = Vec::from_iter(makes.iter().map(|kind| label(kind))).join(", ");
            text += &match makes.as_str() {
                "" => format!("    {}([\"{}\"])\n", id(&at), label(name)),
                _ => format!("    {}[\"{}<br>{makes}\"]\n", id(&at), label(name)),
            };
            for (earlier, arrow) in [(after, "-->"), (after_applied, "-. applied .->")] {
                text.extend(
                    earlier.iter().map(|it| format!("    {} {arrow} {}\n", id(it), id(&at))),
                );
            }
        }
        text += "  end\n";
    }
    text
}

/// With Mermaid's entity codes for whatever could be syntax.
fn label(text: &str) -> String {
    let escape = |c: char| match c.is_alphanumeric() || " -.".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_stays_text() {
        assert_eq!(super::label("a-b\"]\n<i>"), "a-b#34;#93;#10;#60;i#62;");
    }
}
