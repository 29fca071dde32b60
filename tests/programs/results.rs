// Results in Rust's own calling convention.
#![allow(dead_code)]
use std::hint::black_box;

struct Three { a: u8, b: u8, c: u16 }

fn number() -> i16 { black_box(-7) }
fn word() -> &'static str { "word" }
fn couple() -> (u8, f32) { (1, 2.5) }
fn maybe() -> Option<i32> { Some(9) }
fn owned() -> String { String::from("owned") }
fn three() -> Three { Three { a: 1, b: 2, c: 3 } }

fn main() {
    black_box((number(), word(), couple(), maybe(), owned(), three()));
}
