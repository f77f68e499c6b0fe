//! Makes words, lines and paragraphs of glyphs, for which a PDF gives only positions.
//!
//! Lines stay in the order in which they are drawn, which keeps columns of text apart. Distances
//! are in ems.

use hayro_interpret::kurbo::{Point, Vec2};

const WORD_GAP: f64 = 0.14;
/// A wider gap parts columns, and is kept as several spaces.
const COLUMN_GAP: f64 = 1.2;
const LINE_GAP: f64 = 0.7;
const PARAGRAPH_GAP: f64 = 1.6;
const MAX_SPACES: f64 = 60.0;

pub(super) struct Glyph {
    pub text: String,
    /// With y growing upwards.
    pub origin: Point,
    /// Of writing, with length 1.
    pub direction: Vec2,
    pub width: f64,
    pub size: f64,
}

impl Glyph {
    /// How far `other` is ahead of this one's origin, and how far above it.
    fn offset(&self, other: &Self) -> (f64, f64) {
        let step = other.origin - self.origin;
        (self.direction.dot(step), self.direction.cross(step))
    }

    fn is_right_to_left(&self) -> bool {
        let is_letter = |c: char| {
            c.is_alphabetic()
                && matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        };
        self.text.starts_with(is_letter)
    }
}

pub(super) fn to_text(glyphs: Vec<Glyph>) -> String {
    let mut lines = split_lines(glyphs);
    lines.retain(|line| line.iter().any(|it| !it.text.trim().is_empty()));
    let mut text = String::new();
    let mut previous: Option<&Glyph> = None;
    // Code is set in a fixed pitch, and its indentation has meaning.
    let is_same_listing = |a: &Vec<Glyph>, b: &Vec<Glyph>| {
        pitch(a).zip(pitch(b)).is_some_and(|(a, b)| (a - b).abs() < 0.01)
            && a[0].offset(&b[0]).1 < 0.0
    };
    for listing in lines.chunk_by(is_same_listing) {
        let start = |line: &[Glyph]| listing[0][0].offset(&line[0]).0;
        let margin = listing.iter().map(|line| start(line)).fold(0.0, f64::min);
        for line in listing {
            if let Some(above) = previous.replace(&line[0]) {
                let is_apart =
                    above.offset(&line[0]).1.abs() > PARAGRAPH_GAP * above.size.max(line[0].size);
                text.push_str(if is_apart { "\n\n" } else { "\n" });
            }
            text.push_str(&spaces(start(line) - margin, line[0].width));
            text.push_str(line_text(line).trim_end());
        }
    }
    text
}

fn split_lines(glyphs: Vec<Glyph>) -> Vec<Vec<Glyph>> {
    let mut lines: Vec<Vec<Glyph>> = Vec::new();
    // The place in the last line of the glyph that gives its baseline.
    let mut base = 0;
    for glyph in glyphs {
        let continues = |line: &&mut Vec<Glyph>| {
            let (base, last) = (&line[base], &line[line.len() - 1]);
            let (size, rise) = (base.size.max(glyph.size), base.offset(&glyph).1.abs());
            let is_return = last.offset(&glyph).0 < -3.0 * size && rise > 0.2 * size;
            base.direction.dot(glyph.direction) > 0.9 && rise < LINE_GAP * size && !is_return
        };
        if let Some(line) = lines.last_mut().filter(continues) {
            if glyph.size > 0.9 * line[base].size {
                base = line.len();
            }
            line.push(glyph);
        } else {
            base = 0;
            lines.push(vec![glyph]);
        }
    }
    for line in lines.iter_mut().filter(|line| line.iter().any(Glyph::is_right_to_left)) {
        let along = line[0].direction;
        line.sort_by(|a, b| {
            along.dot(a.origin.to_vec2()).total_cmp(&along.dot(b.origin.to_vec2()))
        });
    }
    lines
}

/// The width that the line's first glyphs share.
fn pitch(line: &[Glyph]) -> Option<f64> {
    let width = line[0].width;
    line.iter().take(6).all(|it| (it.width - width).abs() < 0.01).then_some(width)
}

fn line_text(line: &[Glyph]) -> String {
    // Each with whether it is read from the right, if it has a direction at all.
    let mut pieces: Vec<(String, Option<bool>)> = Vec::new();
    let (mut base, mut script) = (&line[0], "");
    // A line may open with a footnote's number.
    if let Some(larger) = line.iter().take(4).find(|it| 0.9 * it.size > base.size) {
        base = larger;
    }
    for (index, glyph) in line.iter().enumerate() {
        let wanted = match base.offset(glyph).1 / base.size {
            _ if glyph.size > 0.9 * base.size || glyph.text.trim().is_empty() => "",
            0.15.. => "sup",
            ..-0.08 => "sub",
            _ => "",
        };
        if wanted != script && !script.is_empty() {
            pieces.push((format!("</{script}>"), Some(false)));
        }
        if let Some(last) = index.checked_sub(1).map(|it| &line[it]) {
            pieces.push((gap(last, glyph), None));
        }
        if wanted != script && !wanted.is_empty() {
            pieces.push((format!("<{wanted}>"), Some(false)));
        }
        script = wanted;
        if script.is_empty() && !glyph.text.trim().is_empty() {
            base = glyph;
        }
        let direction =
            glyph.text.starts_with(char::is_alphanumeric).then(|| glyph.is_right_to_left());
        pieces.push((spell_out(&glyph.text), direction));
    }
    if !script.is_empty() {
        pieces.push((format!("</{script}>"), Some(false)));
    }
    restore_reading_order(&mut pieces);
    pieces.into_iter().map(|(text, _)| text).collect()
}

fn gap(last: &Glyph, next: &Glyph) -> String {
    let (gap, size) = (last.offset(next).0 - last.width, last.size.max(next.size));
    let has_space = last.text.ends_with(' ') || next.text.starts_with(' ');
    match gap / size {
        COLUMN_GAP.. => spaces(gap, size * 0.55),
        // A step back over more than an accent is to another cell or word.
        WORD_GAP.. | ..-1.5 if !has_space => " ".into(),
        _ => String::new(),
    }
}

fn spaces(distance: f64, width: f64) -> String {
    " ".repeat((distance / width).round().clamp(0.0, MAX_SPACES) as usize)
}

/// Hebrew and Arabic are drawn from the left like the rest. The line's main script is reversed or
/// not as a whole, and each stretch of the other within it the opposite way.
fn restore_reading_order(pieces: &mut [(String, Option<bool>)]) {
    let count = |from_right| pieces.iter().filter(|it| it.1 == Some(from_right)).count();
    let from_right = count(true) > count(false);
    if from_right {
        pieces.reverse();
    }
    for stretch in pieces.split_mut(|it| it.1 == Some(from_right)) {
        let first = stretch.iter().position(|it| it.1.is_some());
        if let Some((first, last)) = first.zip(stretch.iter().rposition(|it| it.1.is_some())) {
            stretch[first..=last].reverse();
        }
    }
}

/// A search for "file" must find it, ligature or not.
fn spell_out(text: &str) -> String {
    match text {
        "ﬀ" => "ff".into(),
        "ﬁ" => "fi".into(),
        "ﬂ" => "fl".into(),
        "ﬃ" => "ffi".into(),
        "ﬄ" => "ffl".into(),
        _ => text.replace(char::is_control, " "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_pdf_layout() {
        const TEXTS: [&str; 8] = ["a", "b", " ", "", "ש", "ﬁ", "語", "\n"];
        const ODD: [f64; 4] = [1e300, -1e300, f64::INFINITY, f64::NAN];
        let example =
            b"\0\0\0\0\x05\x0a\x01\x05\0\0\x05\x0a\x04\0\x20\0\x05\x0a\x06\x30\x20\x40\x05\x0a";
        crate::common::fuzz::check(&[example], |input| {
            let number = |it: u8| ODD.get(usize::from(!it)).copied().unwrap_or(it.into());
            let glyph = |&[text, x, y, angle, width, size]: &[u8; 6]| Glyph {
                text: TEXTS[usize::from(text) % TEXTS.len()].into(),
                origin: Point::new(number(x), number(y)),
                direction: Vec2::from_angle(f64::from(angle) / 40.0),
                width: number(width),
                size: number(size),
            };
            let glyphs = Vec::from_iter(input.as_chunks().0.iter().map(glyph));
            let (count, drawn) = (glyphs.len(), glyphs.iter().any(|it| it.text == "語"));
            let text = to_text(glyphs);
            assert_eq!(text.contains('語'), drawn);
            assert!(text.len() <= count * (MAX_SPACES as usize + 8));
        });
    }
}
