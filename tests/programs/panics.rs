fn main() {
    let count = std::env::args().count();
    assert!(count > 1, "too few");
}
