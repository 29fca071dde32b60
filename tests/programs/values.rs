// Rust's own types, and those of its standard library.
#![allow(dead_code)]
use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

struct Point { x: i32, y: i32 }
struct Metres(f64);
enum Shape { Empty, Circle(u32), Rectangle { width: u8, height: u64 } }
#[derive(Clone, Copy)]
enum Level { Low = -1, High = 7 }
enum List { Link(i32, Box<List>), End }

static mut TOTAL: u64 = 17;

#[no_mangle]
#[inline(never)]
fn stop() { black_box(()); }

#[inline(never)]
fn inspect(number: i64, word: &str, point: &Point) -> usize {
    let owned = String::from("grüß");
    let numbers = vec![1u16, 2, 3];
    let words = vec![String::from("a"), String::from("b")];
    let slice = &numbers[1..];
    let array = [1.5f32, 2.5];
    let tuple = (1u8, -2i64, 'é');
    let length = Metres(2.5);
    let shapes = [Shape::Empty, Shape::Circle(4), Shape::Rectangle { width: 2, height: 3 }];
    let level = Level::Low;
    let some = Some(5i32);
    let none: Option<&Point> = None;
    let named = Some(String::from("niche"));
    let unnamed: Option<String> = None;
    let failed: Result<u8, &str> = Err("no");
    let list = List::Link(1, Box::new(List::Link(2, Box::new(List::End))));
    let counted = Rc::new(RefCell::new(6));
    let shared = Arc::new(Point { x: 8, y: 9 });
    let map = HashMap::from([("key", 1u8)]);
    let set = HashSet::from([3i32]);
    let mut queue = VecDeque::from([2, 3]);
    queue.push_front(1);
    let vast = u128::MAX;
    let unit = ();
    let path = std::path::PathBuf::from("/tmp");
    let cell = std::cell::Cell::new(4u8);
    let boxed: Box<str> = "boxed".into();
    black_box((&owned, &numbers, &words, &slice, &array, &tuple, &length, &shapes, &level, &some));
    black_box((&none, &named, &unnamed, &failed, &list, &counted, &shared, &map, &set, &queue));
    black_box((&vast, &unit, &path, &cell, &boxed));
    stop();
    black_box(&number);
    black_box(word).len() + black_box(point).x as usize
}

fn main() {
    let result = inspect(black_box(-3), black_box("word"), black_box(&Point { x: 1, y: 2 }));
    unsafe { TOTAL += result as u64; black_box(TOTAL); }
}
