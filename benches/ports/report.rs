//! Prints tables in Markdown, and puts each between its two markers in docs/performance.md.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Plan;

const PAGE: &str = "performance.md";

pub struct Report {
    directory: PathBuf,
    page: String,
}

impl Report {
    pub fn new(plan: &Plan) -> Self {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        let page = fs::read_to_string(docs.join(PAGE)).unwrap();
        let is_whole = plan.has_every_program() && plan.scale == 100 && plan.threads == 2;
        assert!(
            is_whole || !plan.docs,
            "--docs needs every program, at the default size and threads"
        );
        let directory =
            if plan.docs { docs } else { Path::new(env!("CARGO_TARGET_TMPDIR")).join("docs") };
        fs::create_dir_all(&directory).unwrap();
        eprintln!("writing {}", directory.join(PAGE).display());
        Self { directory, page }
    }

    /// Does nothing for a table without rows.
    pub fn put(&mut self, name: &str, table: &Table) {
        if table.rows == 0 {
            return;
        }
        let marker = format!("<!-- generated: {name} -->\n");
        let start = self.page.find(&marker).expect("the page has each marker") + marker.len();
        let end = start + self.page[start..].find("<!-- end -->").expect("each marker has an end");
        self.page.replace_range(start..end, &format!("\n{}\n", table.text));
        self.file(PAGE, &self.page);
    }

    pub fn file(&self, name: &str, contents: &str) {
        fs::write(self.directory.join(name), contents).unwrap();
    }
}

/// Its rows are printed as they come.
pub struct Table {
    head: String,
    text: String,
    rows: usize,
}

impl Table {
    /// `head` is the names of the columns, with ` | ` between them.
    pub fn new(head: &str) -> Self {
        let head = format!("| {head} |\n|{}\n", "---|".repeat(head.split(" | ").count()));
        Self { text: head.clone(), head, rows: 0 }
    }

    pub fn row(&mut self, cells: impl Display) {
        if self.rows == 0 {
            print!("\n{}", self.head);
        }
        println!("| {cells} |");
        self.text += &format!("| {cells} |\n");
        self.rows += 1;
    }
}
