//! What the pages refer to exists, and what exists is referred to.

use std::fs;

use crate::harness::{Scratch, Watched};
use crate::page::{self, Page};

fn links(page: &Page) -> impl Iterator<Item = &str> {
    page.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next())
}

/// The anchors of the headings, as GitHub makes them.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    page.prose.lines().filter(|line| line.starts_with('#')).map(|line| {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    })
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in page::all() {
        for link in links(&page).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !path.exists()
                || !anchor.is_empty() && !anchors(&page::read(path)).any(|it| it == anchor)
            {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let pages = page::all();
    for page in &pages[1..] {
        let wanted = format!("docs/{}", page.path.file_name().unwrap().display());
        assert!(links(&pages[0]).any(|link| link == wanted), "the README lacks {wanted}");
    }
}

#[test]
fn the_pages_name_every_option() {
    let manual: String =
        page::all().iter().map(|it| fs::read_to_string(&it.path).unwrap()).collect();
    let (scratch, mut commands, mut options) = (Scratch::new(), vec![Vec::new()], 0);
    while let Some(words) = commands.pop() {
        let help = scratch.nvthreads(&words).arg("-h").finish().success().text();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for name in listed.map_while(|line| line.split_whitespace().next()) {
            commands.extend((name != "help").then(|| [&words[..], &[name.to_owned()]].concat()));
        }
        for line in help.lines().map(str::trim).filter(|line| line.starts_with("--")) {
            let option = line.split([' ', '[', '=']).next().unwrap();
            assert!(manual.contains(option), "no page names {option} of {words:?}");
            options += 1;
        }
    }
    assert!(options > 30, "the help was not understood");
}
