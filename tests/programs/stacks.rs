// A thread that waits under traits, generics, closures and iterators.
use std::hint::black_box;

mod shapes {
    pub trait Visit {
        fn visit(&self, depth: usize) -> usize;
    }

    pub struct Waiter;

    impl Visit for Waiter {
        #[inline(never)]
        fn visit(&self, depth: usize) -> usize {
            println!("ready");
            std::io::stdin().read_line(&mut String::new()).unwrap() + depth
        }
    }

    #[inline(never)]
    pub fn total<T: Into<usize> + Copy>(items: &[T], visitor: &dyn Visit) -> usize {
        items.iter().map(|&item| visitor.visit(item.into())).sum()
    }
}

fn main() {
    let worker = std::thread::spawn(|| shapes::total(black_box(&[1u8, 2]), black_box(&shapes::Waiter)));
    black_box(worker.join().unwrap());
}
