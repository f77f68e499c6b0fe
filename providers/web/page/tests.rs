//! HTML as sites write it, and the Markdown that it must give.

use super::*;

fn markdown(html: &str) -> String {
    read(html, &"https://site.test/a/b".parse().unwrap(), || false).unwrap().markdown
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter(|(html, expected)| markdown(html) != *expected);
    let wrong = wrong.map(|(html, expected)| {
        format!("\n{html}\n  gives {:?}\n    not {expected:?}", markdown(html))
    });
    let wrong = String::from_iter(wrong);
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn lines_of_code_stay_apart_and_lose_their_numbers() {
    let listings = [
        "<pre>a\n  b</pre>",
        "<pre>a<br>  b</pre>",
        "<pre><code><div>a</div><div>  b</div></code></pre>",
        "<pre><div>a</div>\n<div>  b</div>\n</pre>",
        "<pre><span class=line>a</span><span class=line>  b</span></pre>",
        "<pre><span class=line>a</span>\n<span class=line>  b</span></pre>",
        "<pre><span class=token-line>a<br></span><span class=token-line>  b<br></span></pre>",
        "<pre><span data-line>a</span><span data-line>  b</span><button>Copy</button></pre>",
        "<pre><span class=Code_line__x1>a</span><span class='Code_line__x1 lit'>  b</span></pre>",
        "<pre><code>a</code><code>  b</code></pre>",
        "<pre><code>a</code><code>\n  b</code></pre>",
        "<div class=code>\n<div>a</div>\n<div>  b</div>\n</div>",
        "<pre><ol><li>a<li>  b</ol></pre>",
        "<pre><span class=linenos>1</span>a\n<span class=linenos>2</span>  b</pre>",
        "<pre><div><span>7</span><span>a</span></div><div><span>8</span><span>  b</span></div></pre>",
        "<pre><div><span>1</span><div>a</div></div><div><span>2</span><div>  b</div></div></pre>",
        "<pre><div><div>1</div><div>a</div></div><div><div>2</div><div>  b</div></div></pre>",
        "<table><tr><td><pre>1\n2</pre><td><pre>a\n  b</pre></table>",
        "<table><tr><td class=blob-num data-line-number=1><td class=blob-code>a\
         <tr><td class=blob-num data-line-number=2><td class=blob-code>  b</table>",
        "<div class=cm-content><div class=cm-line>a</div><div class=cm-line>  b</div></div>",
        "<div class=view-lines><div style='top:19px'>&nbsp;&nbsp;b</div><div style='top:0px'>a</div></div>",
        "<div class=fragment><div class=line>a</div>\n<div class=line>  b</div></div>",
        "<div class=code-block>a\n  b</div>",
        "<div style='white-space: pre'>a\n  b</div>",
        "<code>a<br>&nbsp;&nbsp;b</code>",
        "<textarea>a\n  b</textarea>",
    ];
    check(&listings.map(|html| (html, "```\na\n  b\n```")));
}

#[test]
fn code_keeps_what_it_shows() {
    check(&[
        ("<pre><div>a</div><div></div><div><br></div><div>b</div></pre>", "```\na\n\n\nb\n```"),
        ("<pre><div>1</div><div>2</div><div>3</div></pre>", "```\n1\n2\n3\n```"),
        ("<pre class=language-md>```\nx\n```</pre>", "````md\n```\nx\n```\n````"),
        (
            "<pre><div class='line remove'>a</div><div class='line add'>b</div></pre>",
            "```\n-a\n+b\n```",
        ),
        (
            "<pre><div class=header><b>a.py</b><i>Python</i></div>x</pre>",
            "a.py Python\n\n```\nx\n```",
        ),
        ("<ul><li>Run<pre>a\n  b</pre></ul>", "- Run\n\n  ```\n  a\n    b\n  ```"),
        ("<code>2<sup>31</sup>-1</code>", "`2^31-1`"),
        ("<code>2<sup>n</sup>1</code>", "`2^(n)1`"),
        (
            "<pre><div><span>200</span><span> OK</span></div><div><span>201</span><span> Made</span></div></pre>",
            "```\n200 OK\n201 Made\n```",
        ),
        (
            "<table><tr><td class=blob-num><td class='blob-code blob-code-deletion'>a\
             <tr><td class=blob-num><td class='blob-code blob-code-addition'>b</table>",
            "```\n-a\n+b\n```",
        ),
        ("<del><pre>a</pre></del>", "[Struck out:]\n\n```\na\n```"),
        ("<code>a`b</code><code>c</code>, <code> </code>", "`` a`b `` `c`, ` `"),
        ("<kbd><kbd>Ctrl</kbd>+<kbd>C</kbd></kbd>", "`Ctrl`+`C`"),
        ("<code>f<span class=hover-container>its type</span></code>", "`f`"),
        (
            "<dl><dt class='sig sig-object'>__init__(<em>*args</em>)<a href=s>\
             <span class=viewcode-link>[source]</span></a><dd>Makes one.</dl>",
            "`__init__(*args)`\n: Makes one.",
        ),
        (
            "<h4 class=code-header>fn f&lt;T>()<div class=where>where\n    T: Copy</div></h4>",
            "#### `fn f<T>() where T: Copy`",
        ),
    ]);
}

#[test]
fn a_look_that_has_a_meaning_is_written_out() {
    check(&[
        ("10<sup>6</sup> H<sub>2</sub>O", "10<sup>6</sup> H<sub>2</sub>O"),
        ("2<span style='vertical-align: super'>8</span>", "2<sup>8</sup>"),
        (
            "<s>5</s> <span style='text-decoration: line-through'>4</span> <ins>3</ins>",
            "~~5~~ ~~4~~ <ins>3</ins>",
        ),
        ("2<small style='vertical-align: super'>8</small>", "2<sup>8</sup>"),
        ("2<span class=align-super>8</span>", "2<sup>8</sup>"),
        ("2<span style='position: relative; top: -.5em'>8</span>", "2<sup>8</sup>"),
        (
            "<style>@import 'x'; .a{vertical-align:super} /* } */ p .b{color:red; text-decoration:line-through}\
             @media print{.x{top:0} .c{vertical-align:sub}} .c:hover{text-decoration:line-through}\
             .c::after{vertical-align:super}</style>\
             <p>2<span class=a>8</span> <span class=b>b</span> <span class=c>c</span>",
            "2<sup>8</sup> ~~b~~ c",
        ),
        ("<span class=text-decoration-line-through>5</span>", "~~5~~"),
        (
            "<table><tr><th>a<tr style='text-decoration: line-through'><td>b</table>",
            "| a |\n| --- |\n| ~~b~~ |",
        ),
        ("<del><table><tr><th>a<tr><td>b</table></del>", "| ~~a~~ |\n| --- |\n| ~~b~~ |"),
        (
            "<ul><li><i class='fa fa-check'></i> a<li><i class='fa fa-times'></i> b\
             <li>c <i class='fa fa-times'></i></ul>",
            "- ✓ a\n- ✗ b\n- c",
        ),
        ("0.1<span style='text-decoration:overline'>6</span>", "0.1<overline>6</overline>"),
        ("√<span style='border-top:1px solid'>x + 1</span>", "√(x + 1)"),
        (
            "<span class=sfrac><span class=num>a + b</span>/<span class=den>2</span></span>",
            "(a + b)/2",
        ),
        (
            "SO<span class=template-chem2-su><span>2−</span><span>4</span></span>",
            "SO<sup>2−</sup><sub>4</sub>",
        ),
        ("x<sup>2</sup><br><sub>i</sub>", "x<sup>2</sup><sub>i</sub>"),
        ("<ruby>漢<rp>(</rp><rt>kan</rt><rp>)</rp></ruby> <q>so</q>", "漢(kan) “so”"),
        (
            "<ul><li><input type=checkbox checked> a<li><input type=checkbox> b</ul>",
            "- [x] a\n- [ ] b",
        ),
        ("<div class='admonition warning'>It deletes.</div>", "**Warning:** It deletes."),
        ("<a href=# class=tooltip title='This example panics'>ⓘ</a>", "This example panics"),
        ("<svg><text>A</text><text>OR</text><text>B</text></svg>", "[Drawing: A · OR · B]"),
    ]);
}

#[test]
fn words_are_parted_where_a_reader_sees_them_apart() {
    check(&[
        ("<div>a</div><div>b</div>c<br>d", "a\n\nb\n\nc\nd"),
        ("timeout<span class=badge>optional</span>", "timeout optional"),
        ("<div class=flex><span>port</span><span>integer</span></div>", "port integer"),
        ("<span class=name>port</span><span class=param-type>integer</span>", "port integer"),
        ("<span>Comments</span><span>941</span>", "Comments 941"),
        ("<button>Yes</button><button>No</button>", "Yes No"),
        ("<button>1</button><button>.5</button>", "1 .5"),
        ("<h2>Use<div>.env</div></h2>", "## Use .env"),
        ("<p style='display:table-cell'>1<p style='display:table-cell'>2", "1 2"),
        ("<span class=SpellE>getUser</span><span>Name</span>", "getUserName"),
        ("<select><option>a<option>b</select>", "a / b"),
        ("<b>un</b>safe<wbr>ly hy&shy;phen", "**un**safely hyphen"),
        ("<span class=a>un</span><span class=b>safe</span> 1<span>000</span>", "unsafe 1000"),
        ("<p style='white-space: pre-wrap'>a\n  b</p>", "a\n  b"),
    ]);
}

#[test]
fn a_pages_own_text_is_not_taken_for_markup() {
    check(&[
        ("a * b, snake_case, *p, List&lt;T>", "a * b, snake_case, \\*p, List\\<T>"),
        ("<p># a<p>1. b<p>- c<p>-1", "\\# a\n\n1\\. b\n\n\\- c\n\n-1"),
        ("f[i](x)", "f[i\\](x)"),
        ("Go!<a href='../c d'>on</a>", "Go\\![on](https://site.test/c%20d)"),
    ]);
}

#[test]
fn lists_count_as_a_browser_does() {
    check(&[
        ("<ol start=4><li>a<li value=9>b<li>c</ol>", "4. a\n9. b\n10. c"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n1. b"),
        ("<ol type=a><li>x<ol type=I start=4><li>y</ol><li>z</ol>", "a. x\n   IV. y\nb. z"),
        ("<dl><dt>a<dd>b<dt>c<dd>d</dl>", "a\n: b\n\nc\n: d"),
        ("<p>a<dl><dd>b</dl>", "a\n\n  b"),
        ("<blockquote><p>a<p>b</blockquote>c", "> a\n>\n> b\n\nc"),
    ]);
}

#[test]
fn every_cell_stays_in_its_column() {
    let plain = "| a | b |\n| --- | --- |\n|  | 2 |";
    check(&[
        ("<table><tr><th>a<th>b<tr><td><td>2</table>", plain),
        ("<table><tr><th>a<th>b<tr><td style='visibility: hidden'>1<td>2</table>", plain),
        (
            "<table><tr><td><h3>a</h3><td><h3>b</h3><tr><td><td>2</table>",
            "| ### a | ### b |\n| --- | --- |\n|  | 2 |",
        ),
        ("<table><tr><td><h3>a</h3>b<td><td><tr><td>c<td><td>d</table>", "### a\n\nb\n\nc |  | d"),
        (
            "<div role=table><div role=row><p role=columnheader>a<p role=columnheader>b</div>\
             <div role=row><p role=cell><p role=cell>2</div></div>",
            plain,
        ),
        (
            "<div class=summary-table><p class=table-header>a<p class=table-header>b<p><p>2</div>",
            plain,
        ),
        ("<div role=table>a<div role=row><p role=cell>b</div></div>", "a\n\nb"),
        (
            "<table><tr><th>a<th colspan=2>b<tr><td rowspan=2>c<td>d|e<td>f<br>g<tr><td>h<td>i</table>",
            "| a | b | b |\n| --- | --- | --- |\n| c | d\\|e | f<br>g |\n| c | h | i |",
        ),
        (
            "<table><tr><th>a<th>b<tr><td><i class='fa fa-check'></i><td><svg aria-label=No></svg></table>",
            "| a | b |\n| --- | --- |\n| ✓ | No |",
        ),
        (
            "<table><tr><th>Name<th>Use<tr><td>f<td><pre>a\nb</pre></table>",
            "Name: f\n\nUse:\n\n```\na\nb\n```",
        ),
        (
            "<table><tr><td><pre>a\nb</pre><td>(old)<tr><td>c<td>(new)</table>",
            "```\na\nb\n```\n\n(old)\n\n---\n\nc | (new)",
        ),
    ]);
}

#[test]
fn a_formula_is_given_once_as_tex() {
    check(&[
        (
            "<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>10</mn></msup></mfrac></math>",
            "$\\frac{1}{x^{10}}$",
        ),
        ("<math><mi mathvariant=double-struck>R</mi></math>", "$\\mathbb{R}$"),
        (
            "<mjx-container><svg><use data-c=32></svg></mjx-container>",
            "$\\text{[a formula that is only drawn]}$",
        ),
        ("<math><menclose notation=top><mi>z</mi></menclose></math>", "$\\overline{z}$"),
        (
            "<span class=katex><math><mi>x</mi><annotation encoding=application/x-tex>x_1</annotation>\
             </math><span class=katex-html>x1</span></span>",
            "$x_1$",
        ),
        (
            "a<div class=mwe-math-element><img alt='{\\displaystyle x^2}'></div>b",
            "a\n\n$$x^2$$\n\nb",
        ),
        (
            "<p><span class=MathJax>ab</span><script type=math/tex>a % why\n+ 5\\%\n</script>",
            "$a + 5\\%$",
        ),
        ("<p class=math>\\(a_{i} *b\\) *c", "\\(a_{i} *b\\) \\*c"),
    ]);
}

#[test]
fn what_a_click_would_show_is_kept_and_other_hidden_text_is_not() {
    check(&[
        (
            "<div><button role=tab>npm</button><button role=tab>pip</button></div>\
             <div role=tabpanel>a</div><div role=tabpanel hidden>b</div>",
            "npm pip\n\n**npm**\n\na\n\n**pip**\n\nb",
        ),
        ("<details><summary>a</summary>b</details>", "a\n\nb"),
        ("a<aside style='display:none'>note</aside>", "a\n\nnote"),
        ("<span style='display:none'>0007</span>7<p hidden>Saved", "7"),
        ("<h2>a<a class=headerlink href=#a>¶</a></h2>", "## a"),
        ("<h2><a href=#a>§</a> 12</h2>", "## [§](#a) 12"),
        (
            "<div class=vp-code-group><div class=tabs><label>npm</label><label>pip</label></div>\
             <div class=blocks><div>a</div><div>b</div></div></div>",
            "npm pip\n\n**npm**\n\na\n\n**pip**\n\nb",
        ),
        ("<main>a<iframe src=/v></iframe></main>", "a\n\n[Embedded page](https://site.test/v)"),
        (
            "<div class=banner>Old</div><main>a<sup>1</sup></main><footer><p>1 Not here<p>Imprint</footer>",
            "Old\n\na<sup>1</sup>\n\n1 Not here",
        ),
        (
            "<nav>Home</nav><div class=warning>Warning: old</div><main>a<aside>b</aside></main><footer>c</footer>",
            "Warning: old\n\na\n\nb",
        ),
    ]);
}

#[test]
fn no_depth_loses_a_table() {
    for depth in 80..110 {
        let inner = "<div>".repeat(30);
        let html = format!("{}<table><tr><th>a<tr><td>{inner}b", "<div>".repeat(depth));
        assert_eq!(words(&markdown(&html)), ["a", "b"], "{depth}");
    }
}

/// The runs of letters, without those of the marks.
fn words(markdown: &str) -> Vec<&str> {
    let is_word = |it: &&str| !["", "br", "sup", "sub", "ins", "Struck", "out"].contains(it);
    markdown.split(|c: char| !c.is_alphabetic()).filter(is_word).collect()
}

/// Adds random markup to `html`, and the words that a reader sees apart in it to `seen`.
fn generate(random: &mut fastrand::Rng, depth: u32, html: &mut String, seen: &mut Vec<String>) {
    // Each `@` is filled in. Only the markup parts one from the next.
    let shapes = "<p>@</p> <div>@</div><div>@</div> <h2>@</h2> <blockquote>@</blockquote> <hr>@<hr> \
        <ul><li>@<li>@</ul> <ol><li>@</li>@</ol> <dl><dt>@<dd>@<dd>@</dl> <pre>@<br>@</pre> \
        <table><caption>@</caption><tr><td>@<td>@<tr><td>@</table> <table><tr><th>@<th>@</table> \
        <details><summary>@</summary>@</details> <figure>@<figcaption>@</figcaption></figure> \
        <div><b>@</b><br><i>@</i></div> <div><code>@</code>&nbsp;<a\thref=#>@</a></div> \
        <div><sup>@</sup>\n<del>@</del></div> <div><span\tclass=line>@</span><br>@</div>";
    if depth == 0 || random.u8(..4) == 0 {
        let word = String::from_iter((0..6).map(|_| random.lowercase()));
        html.push_str(&word);
        return seen.push(word);
    }
    let shape = random.choice(Vec::from_iter(shapes.split(' '))).unwrap();
    for (index, part) in shape.split('@').enumerate() {
        if index > 0 {
            generate(random, depth - 1, html, seen);
        }
        html.push_str(part);
    }
}

#[test]
fn no_word_is_lost_joined_or_moved() {
    for seed in 0..2000 {
        let (mut html, mut seen) = (String::from("<!doctype html>"), Vec::new());
        generate(&mut fastrand::Rng::with_seed(seed), 4, &mut html, &mut seen);
        assert_eq!(words(&markdown(&html)), seen, "{html}\n{}", markdown(&html));
    }
}

#[test]
fn fuzz_page() {
    let example = br##"<meta charset=latin1><style>.a{display:none}</style><main><h1>T</h1><p class=a>x<a href="/b#c">l</a><b><i>y</i></b><ol start=3><li><pre class="language-c"><code>`z`</code></pre></ol><table><tr><th colspan=2>h<tr><td rowspan=2>c</table><math><mfrac><mi>a</mi><mn>2</mn></mfrac></math><img alt=i src=j><br/>"##;
    crate::common::fuzz::check(&[example], |input| {
        let html = crate::providers::web::charset::decode(input, "text/html", true);
        _ = (super::close_empty_elements(&html), super::strip_markup(&html));
        super::read(&html, &"http://a.invalid/".parse().unwrap(), || false)
            .expect("nothing gives up");
    });
}
