//! The main table as an SVG bar chart.

use crate::times::Row;

const COLOURS: [&str; 4] = ["#0072b2", "#56b4e9", "#009e73", "#b0b0b0"];

/// In pixels: the margins, the width of the plot, and the height of a bar and of a port's four.
const LEFT: f64 = 130.0;
const TOP: f64 = 60.0;
const WIDTH: f64 = 560.0;
const BAR: f64 = 7.0;
const ROW: f64 = 5.0 * BAR;

pub fn draw(rows: &[Row<3>]) -> String {
    let most = |row: &Row<3>| row.ratios.into_iter().flatten().map(|ratio| ratio.most);
    let ends = rows.iter().flat_map(|row| most(row).chain(row.port.paper));
    let longest = ends.fold(1.0, f64::max).ceil();
    let x = |ratio: f64| LEFT + WIDTH * ratio / longest;
    let bar = |left: f64, y: f64, width: f64, colour: &str| {
        format!(r#"<rect x="{left}" y="{y}" width="{width:.1}" height="{BAR}" fill="{colour}"/>"#)
    };
    let text = |x: f64, y: f64, anchor: &str, text: &str| {
        format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
    };
    let bottom = TOP + ROW * rows.len() as f64;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">"#,
            LEFT + WIDTH + 20.0,
            bottom + 10.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(LEFT, 16.0, "start", "Run time over that of a plain run, on tmpfs; shorter is better"),
    ];
    let names =
        ["isolated threads", "with --commit lazy", "shared threads", "the paper, 12 threads"]
            .into_iter();
    for (at, (name, colour)) in names.zip(COLOURS).enumerate() {
        let left = LEFT + 140.0 * at as f64;
        lines.extend([bar(left, 27.0, 12.0, colour), text(left + 16.0, 34.0, "start", name)]);
    }
    for tick in (0..=longest as usize).step_by((longest as usize).div_ceil(12)) {
        let (x, colour) = (x(tick as f64), if tick == 1 { "black" } else { "#ddd" });
        lines.push(format!(r#"<path d="M{x:.1} {}V{bottom}" stroke="{colour}"/>"#, TOP - 4.0));
        lines.push(text(x, TOP - 8.0, "middle", &tick.to_string()));
    }
    for (at, row) in rows.iter().enumerate() {
        let y = |bar: usize| TOP + ROW * at as f64 + BAR * bar as f64;
        lines.push(text(LEFT - 8.0, y(2), "end", row.port.name));
        for (mode, ratio) in row.ratios.iter().enumerate() {
            let Some(ratio) = ratio else {
                lines.push(text(LEFT + 2.0, y(mode + 1), "start", "failed"));
                continue;
            };
            lines.push(bar(LEFT, y(mode), x(ratio.median) - LEFT, COLOURS[mode]));
            let (from, to, middle) = (x(ratio.least), x(ratio.most), y(mode) + BAR / 2.0);
            lines.push(format!(r#"<path d="M{from:.1} {middle}H{to:.1}" stroke="black"/>"#));
        }
        lines
            .extend(row.port.paper.map(|slowdown| bar(LEFT, y(3), x(slowdown) - LEFT, COLOURS[3])));
    }
    lines.join("\n") + "\n</svg>\n"
}
