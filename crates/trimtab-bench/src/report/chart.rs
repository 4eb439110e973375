//! The result as SVG: panels of bars, each panel with a scale of its own.

use super::{Figure, Report};
use crate::sample::{Side, Work};

const PANELS: [(Work, Figure); 8] = [
    (Work::Restart, Figure::Time),
    (Work::Restart, Figure::Memory),
    (Work::LargeRestart, Figure::Time),
    (Work::LargeRestart, Figure::Memory),
    (Work::Create, Figure::Time),
    (Work::BusyEditP99, Figure::Time),
    (Work::NoopApply, Figure::Time),
    (Work::NoopApply, Figure::Memory),
];
/// The naive operator is left out, since its bars would set the scale.
const SIDES: [(Side, &str); 4] = [
    (Side::Trimtab, "#0b6e99"),
    (Side::Careful, "#d9822b"),
    (Side::Kubectl, "#d9822b"),
    (Side::Floor, "#9aa5b1"),
];
const WIDTH: usize = 380;
const HEIGHT: usize = 104;
const LONGEST_BAR: f64 = 185.0;

impl Report {
    pub(crate) fn chart(&self) -> String {
        let panels: Vec<_> =
            PANELS.iter().filter_map(|&(work, figure)| self.panel(work, figure)).collect();
        let (width, height) = (2 * WIDTH + 16, panels.len().div_ceil(2) * HEIGHT + 40);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" font-family="sans-serif" font-size="13" fill="#1f2933">
<title>trimtab beside hand-written kube-rs and kubectl</title>
<rect width="{width}" height="{height}" rx="6" fill="#fff"/>
"##
        );
        for (at, panel) in panels.iter().enumerate() {
            let (x, y) = (16 + at % 2 * WIDTH, 28 + at / 2 * HEIGHT);
            svg += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
        }
        let machine = self.machine.replace('&', "&amp;").replace('<', "&lt;");
        svg + &format!(
            r##"<text x="16" y="{}" font-size="11" fill="#616e7c">Medians; shorter is better. {machine}.</text>
</svg>
"##,
            height - 14
        )
    }

    fn panel(&self, work: Work, figure: Figure) -> Option<String> {
        let bar = |&(side, colour)| Some((side, colour, self.median(work, side, figure)?));
        let bars: Vec<_> = SIDES.iter().filter_map(bar).collect();
        let most = bars.iter().map(|(.., value)| *value).reduce(f64::max)?;
        let title = format!("{}: {}", self.title(work), figure.name());
        let mut svg = format!("<text font-weight=\"bold\">{title}</text>\n");
        for (at, (side, colour, value)) in bars.into_iter().enumerate() {
            let (top, length) = (10 + at * 22, (value / most * LONGEST_BAR).max(1.0));
            let (line, end, label) = (top + 13, length + 108.0, figure.show(value));
            svg += &format!(
                r#"<text y="{line}">{side}</text><rect x="102" y="{top}" width="{length:.1}" height="17" fill="{colour}"/><text x="{end:.1}" y="{line}">{label}</text>
"#
            );
        }
        Some(svg)
    }
}
