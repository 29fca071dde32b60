use std::hint::black_box;

mod geometry {
    pub struct Square(pub u32);

    pub trait Shape {
        fn area(&self) -> u32;
    }

    impl Square {
        #[inline(never)]
        pub fn side(&self) -> u32 {
            std::hint::black_box(self.0) // inherent
        }
    }

    impl Shape for Square {
        #[inline(never)]
        fn area(&self) -> u32 {
            self.side().wrapping_mul(self.0) // trait
        }
    }

    #[inline(never)]
    pub fn larger<T: PartialOrd>(a: T, b: T) -> T {
        if a > b { a } else { b } // generic
    }
}

fn main() {
    use geometry::Shape;
    black_box(geometry::Square(black_box(3)).area());
    black_box(geometry::larger(black_box(1u8), black_box(2)));
    black_box(geometry::larger(black_box(1.0f64), black_box(2.0)));
}
