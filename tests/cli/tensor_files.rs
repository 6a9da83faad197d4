//! Tensor files in each format and layout, and damaged ones.

use wavefuse::{DType, Tensor};

use crate::sandbox::{Sandbox, floats, npy, npz};

fn identity(ty: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("same.wf", format!("pub fn same(x: {ty}) -> (x: {ty}) {{ x }}"));
    sandbox
}

#[test]
fn every_order_and_endianness_reads_the_same() {
    let sandbox = identity("i16[2, 3, 4]");
    let row_major = Vec::from_iter(0..24_i16);
    let column_major = Vec::from_iter((0..24).map(|at| at % 2 * 12 + at / 2 % 3 * 4 + at / 6));
    for (is_fortran, elements) in [(false, &row_major), (true, &column_major)] {
        for (descr, encode) in [("<i2", i16::to_le_bytes as fn(i16) -> [u8; 2]), (">i2", i16::to_be_bytes)] {
            let array =
                npy(descr, is_fortran, "2, 3, 4", &Vec::from_iter(elements.iter().copied().flat_map(encode)));
            sandbox.write("x.NPY", &array);
            sandbox.write("x.NPZ", npz(&[("x", array), ("labels", npy("<U1", false, "1,", b"a\0\0\0"))]));
            for source in ["--input x=x.NPY", "--inputs x.NPZ"] {
                sandbox.succeeds(&format!("run same.wf --device reference {source} --outputs y.safetensors"));
                assert_eq!(
                    sandbox.tensor("y.safetensors", "x"),
                    Tensor::new(&[2, 3, 4], &row_major).unwrap()
                );
            }
        }
    }
}

#[test]
fn every_type_survives_each_format() {
    let descrs = ["|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f2", "<V2", "<f4", "<f8"];
    for (&dtype, descr) in DType::ALL.iter().zip(descrs) {
        let sandbox = identity(&format!("{dtype}[3]"));
        let tensor = Tensor::new(&[3], &[1, 0, 100]).unwrap().cast(dtype).unwrap();
        sandbox.write("x.npy", npy(descr, false, "3,", tensor.bytes()));
        let run = |arguments: &str| format!("run same.wf --device reference {arguments}");
        sandbox.succeeds(&run("--input x=x.npy --outputs a.safetensors"));
        assert_eq!(sandbox.tensor("a.safetensors", "x"), tensor);
        if dtype == DType::BF16 {
            sandbox.fails(&run("--input x=x.npy --outputs b.npz"), 1, "use a .safetensors file");
            continue;
        }
        sandbox.succeeds(&run("--inputs a.safetensors --outputs b.npz"));
        sandbox.succeeds(&run("--inputs b.npz --outputs c.npy"));
        sandbox.succeeds(&run("--input x=c.npy --outputs d.safetensors"));
        assert_eq!(sandbox.read("d.safetensors"), sandbox.read("a.safetensors"));
    }
}

#[test]
fn scalars_and_empty_tensors_pass_through_files() {
    for (ty, shape, expected) in
        [("f32[]", "", Tensor::new(&[], &[2.5_f32])), ("f32[n, 3]", "0, 3", Tensor::new::<f32>(&[0, 3], &[]))]
    {
        let (sandbox, expected) = (identity(ty), expected.unwrap());
        sandbox.write("x.npz", npz(&[("x", floats(shape, expected.as_slice().unwrap()))]));
        sandbox.succeeds("run same.wf --device cpu --inputs x.npz --outputs y.npz");
        sandbox.succeeds("run same.wf --device cpu --inputs y.npz --outputs x.safetensors");
        assert_eq!(sandbox.tensor("x.safetensors", "x"), expected);
    }
}

#[test]
fn damaged_files_are_refused_by_name_and_cause() {
    let sandbox = identity("f32[n]");
    let whole = floats("2,", &[1., 2.]);
    let archive = npz(&[("x", whole.clone())]);
    let cases: [(&str, &[u8], &str); 11] = [
        ("a.npy", &whole[..131], "f32[2] needs 8 bytes, but 3 follow"),
        ("b.npy", &floats("1000000000000,", &[]), "needs 4000000000000 bytes"),
        ("c.npy", &npy("<c8", false, "1,", &[0; 8]), "it holds NumPy's type '<c8'"),
        ("d.npy", b"", "this is no .npy array"),
        ("e.npz", &archive[..archive.len() / 2], "this is not a whole .npz file"),
        ("f.npz", &npz(&[("x", npy("|O", false, "1,", b"pickle"))]), "`x`: it holds NumPy's type"),
        ("g.safetensors", &whole, "this is not a whole safetensors file"),
        ("h.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"),
        ("i.csv", b"1,2", "come from a .safetensors or .npz file"),
        ("j.npy", &floats("4294967296, 4294967296", &[]), "but 0 follow"),
        ("k.npy", &floats(&"[".repeat(50), &[]), "no plain array"),
    ];
    for (name, bytes, cause) in cases {
        sandbox.write(name, bytes);
        let source = if name.ends_with(".npy") { "--input x=" } else { "--inputs " };
        sandbox.fails(&format!("run same.wf --device reference {source}{name} --outputs y.npz"), 1, cause);
    }
}
