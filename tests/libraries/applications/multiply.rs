use wavefuse::{Device, Tensor};

wavefuse::graph! {
    fn product(x: f32[2, 3], w: f32[3, 2]) -> f32[2, 2] {
        x @ w
    }
}

/// Prints the route of a product that three threads work out at once.
pub fn multiply(once_compiled: impl FnOnce()) {
    let model = Device::open("hip").unwrap().compile(&product()).unwrap();
    once_compiled();
    let x = Tensor::new(&[2, 3], &[1_f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let w = Tensor::new(&[3, 2], &[1_f32, 0.0, 0.0, 1.0, 1.0, 1.0]).unwrap();
    let run =
        || assert_eq!(model.run([&x, &w]).unwrap()[0].as_slice::<f32>().unwrap(), [4.0, 5.0, 10.0, 11.0]);
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(run)));
    run();
    println!("{}", model.report().gemms[0].route);
}
