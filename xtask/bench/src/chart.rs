//! Draws each target's ratio as a bar, in SVG.

use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;

const ROW: usize = 22;
const BARS_AT: f64 = 520.0;
/// The width of a doubling; the scale starts at 0.5x.
const OCTAVE: f64 = 58.0;

fn position(ratio: f64) -> f64 {
    BARS_AT + OCTAVE * (ratio * 2.0).log2().max(0.0)
}

/// One bar for each ratio in `results` that has a figure which it must reach.
pub(crate) fn draw(results: &[Value]) -> Result<String> {
    let mut bars = String::new();
    let mut y = 44;
    for result in results {
        for ratio in result["ratios"].as_array().into_iter().flatten() {
            let (Some(value), Some(must)) = (ratio["ratio"].as_f64(), ratio["must"].as_f64())
            else {
                continue;
            };
            let text = |value: &Value| value.as_str().unwrap_or_default().replace("query: ", "");
            let (case, peer) = (text(&result["name"]), text(&ratio["best"]));
            let (end, mark) = (position(value), position(must));
            let colour = if value >= must { "#2f7ed8" } else { "#d9822b" };
            writeln!(
                bars,
                r##"<text x="{}" y="{}" text-anchor="end">{case} <tspan fill="#667">vs {peer}</tspan></text>"##,
                BARS_AT - 8.0,
                y + 12
            )?;
            writeln!(
                bars,
                r#"<rect x="{BARS_AT}" y="{y}" width="{:.0}" height="16" fill="{colour}"/>"#,
                end - BARS_AT
            )?;
            writeln!(bars, r##"<path d="M{mark:.0} {}v20" stroke="#111"/>"##, y - 2)?;
            writeln!(
                bars,
                r#"<text x="{:.0}" y="{}">{value:.2}x</text>"#,
                end.max(mark) + 5.0,
                y + 12
            )?;
            y += ROW;
        }
    }
    let mut grid = String::new();
    for ratio in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
        let x = position(ratio);
        writeln!(
            grid,
            r##"<path d="M{x} 38V{y}" stroke="#dde"/><text x="{x}" y="32" text-anchor="middle">{ratio}x</text>"##
        )?;
    }
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 920 {}\" font-family=\"sans-serif\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"12\" y=\"18\" font-size=\"13\">Our speed over the best peer's. A black mark is the target; orange misses it.</text>\n\
         {grid}{bars}</svg>\n",
        y + 8
    ))
}
