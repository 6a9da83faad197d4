//! Transposed convolutions. One GEMM gives the window that each element of the input adds to the result.
//!
//! Where the windows lie side by side, as in upsampling, each position of the result has one of them, and a view puts
//! them in their places (a pixel shuffle). Windows that overlap are added up by a fold (col2im). An ordinary
//! convolution over the padded input would spare that, but would multiply the padding by weights that never reach it,
//! and so turn an infinite one into NaN. For a GPU, the compiler finds the fold again and takes that way with a repair.

use super::{Built, SPATIAL, Window};
use crate::index::{element_count, unflatten};
use crate::{Builder, Expr, NodeId, Scalar};

const NAME: &str = "conv_transpose";

/// Whether the windows cover the result without gaps and without overlap.
fn tiles_result(window: &Window) -> bool {
    window.size == window.stride.into()
        && window.dilation == 1
        && window.padding.iter().all(Expr::is_non_negative)
}

impl Builder {
    /// The transpose of [`Self::convolution`], with `weight: [channels, filters / groups, window..]`. The
    /// windows' padding is cut from the result.
    pub fn transposed_convolution(
        &mut self,
        [x, weight]: [NodeId; 2],
        bias: Option<NodeId>,
        windows: &[Window],
        groups: i64,
    ) -> Built {
        let counts = self.windowed_extents(NAME, x, windows)?;
        let [channels, in_group] = self.filter_extents(NAME, [x, weight], windows, groups)?;
        self.require_channels(NAME, [x, weight], &channels)?;
        let extents = windows.iter().zip(&counts).map(|(window, count)| window.covered(count));
        let shape =
            Vec::from_iter([self.ty(x).shape[0].clone(), in_group * groups].into_iter().chain(extents));
        if windows.iter().all(tiles_result) {
            return self.shuffled_products([x, weight], bias, windows, groups, &shape);
        }
        let sums = self.folded_products([x, weight], windows, groups, &shape)?;
        self.biased(NAME, sums, bias, self.ty(x).dtype)
    }

    /// The result for windows that tile it: a 1 by 1 convolution with a filter for each element of a window.
    fn shuffled_products(
        &mut self,
        [x, weight]: [NodeId; 2],
        bias: Option<NodeId>,
        windows: &[Window],
        groups: i64,
        shape: &[Expr],
    ) -> Built {
        let dtype = self.ty(x).dtype;
        let (depth, in_group) = (&self.ty(weight).shape[0] / groups, self.ty(weight).shape[1].clone());
        // The convolution's filters are [group, place in the window.., filter in the group].
        let sizes = windows.iter().map(|window| window.size.clone());
        let digits = Vec::from_iter([groups.into()].into_iter().chain(sizes).chain([in_group.clone()]));
        let filters = element_count(&digits);

        let weight_shape = [vec![filters.clone(), depth.clone()], vec![1.into(); windows.len()]].concat();
        let weight = self.view(weight, &weight_shape, None, |at| {
            let [group, in_window @ .., filter] = &unflatten(&at[0], &digits)[..] else {
                unreachable!("it has a group and a filter")
            };
            [&[group * &depth + &at[1], filter.clone()], in_window].concat()
        })?;
        let bias = bias.map(|bias| {
            let row = self.fill(Scalar::zero(dtype.widened()), &[1.into(), shape[1].clone()])?;
            let bias = self.along_channels(NAME, bias, row)?;
            self.view(bias, std::slice::from_ref(&filters), None, |at| {
                let at = unflatten(&at[0], &digits);
                vec![0.into(), &at[0] * &in_group + &at[at.len() - 1]]
            })
        });
        let bias = bias.transpose()?;

        let places = self.shape(x).split_off(SPATIAL);
        let sums = self.window_sums([x, weight], &vec![Window::new(1); windows.len()], &places, groups)?;
        let result = self.biased(NAME, sums, bias, dtype)?;
        let result = self.reshape(result, &[&shape[..1], &digits, &places].concat())?;
        self.view(result, shape, None, |at| {
            let (mut in_window, mut place) = (Vec::new(), Vec::new());
            for (window, position) in windows.iter().zip(&at[SPATIAL..]) {
                let uncut = position + &window.padding[0];
                in_window.push(&uncut % window.stride);
                place.push(uncut / window.stride);
            }
            let filter = unflatten(&at[1], &[groups.into(), in_group.clone()]);
            [&at[..1], &filter[..1], &in_window, &filter[1..], &place].concat()
        })
    }

    /// The sums for any window (col2im): one GEMM gives the window that each element of the input adds to the result.
    fn folded_products(
        &mut self,
        [x, weight]: [NodeId; 2],
        windows: &[Window],
        groups: i64,
        shape: &[Expr],
    ) -> Built {
        let (counts, window) = (self.shape(x).split_off(SPATIAL), self.shape(weight).split_off(SPATIAL));
        let grouped = [groups.into(), &self.ty(weight).shape[0] / groups];
        let in_group = &self.ty(weight).shape[1] * element_count(&window);
        let weight = self.reshape(weight, &[&grouped[..], &[in_group]].concat())?;
        let weight = self.transpose(weight, 1, 2)?;
        let x = self.reshape(x, &[&shape[..1], &grouped, &[element_count(&counts)]].concat())?;
        let columns = self.matmul_to(weight, x, self.ty(x).dtype.widened())?;
        let columns = self.reshape(columns, &[&shape[..SPATIAL], &window, &counts].concat())?;
        self.fold(columns, windows, &shape[SPATIAL..])
    }
}
