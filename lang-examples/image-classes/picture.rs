//! From a picture's file to the model's input: the middle of it, with normalised colours.

use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use lang_examples::{Checkpoint, Result, refuse_others};
use serde::Deserialize;
use serde_json::{Map, json};
use wavefuse::Tensor;

/// The side of the middle, in a picture that is scaled to `SCALED`.
pub const SIDE: u32 = 224;
const SCALED: u32 = 256;

#[derive(Deserialize)]
pub struct Colours {
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

impl Colours {
    /// Those of `preprocessor_config.json`, whose other settings must be the usual ones, or else ImageNet's.
    pub fn read(checkpoint: &Checkpoint<'_>) -> Result<Self> {
        let file = "preprocessor_config.json";
        let Some(mut settings) = checkpoint.optional_json::<Map<_, _>>(file)? else {
            return Ok(Self { image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] });
        };
        // The defaults of transformers are not the usual values.
        settings.entry("size").or_insert(384.into());
        settings.entry("resample").or_insert(2.into());
        for name in ["image_mean", "image_std"] {
            settings.entry(name).or_insert(json!([0.5, 0.5, 0.5]));
        }
        let implemented = json!({
            "image_processor_type": ["ConvNextImageProcessor", "ConvNextImageProcessorFast"],
            "feature_extractor_type": ["ConvNextFeatureExtractor"],
            "do_resize": [true],
            "size": [SIDE, { "shortest_edge": SIDE }],
            "crop_pct": [f64::from(SIDE) / f64::from(SCALED)],
            "resample": [3], // Bicubic.
            "do_rescale": [true],
            "rescale_factor": [1.0 / 255.0],
            "do_normalize": [true],
            "do_center_crop": [false],
            "do_pad": [false],
        });
        let settings = settings.into();
        refuse_others(file, &settings, &implemented)?;
        Ok(serde_json::from_value(settings).map_err(|error| format!("{file}: {error}"))?)
    }
}

pub fn pixels(path: &Path, colours: &Colours) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    // The square is cut first, as a long strip would be scaled to a huge size.
    let (width, height) = (picture.width(), picture.height());
    let (side, margin) = (width.min(height), (SCALED - SIDE) / 2);
    let square = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let middle =
        square.resize_exact(SCALED, SCALED, FilterType::CatmullRom).crop_imm(margin, margin, SIDE, SIDE);
    let (middle, Colours { image_mean, image_std }) = (&middle.into_rgb32f(), colours);
    let plane = |k: usize| middle.pixels().map(move |pixel| (pixel[k] - image_mean[k]) / image_std[k]);
    Ok(Tensor::new(&[1, 3, SIDE as usize, SIDE as usize], &Vec::from_iter((0..3).flat_map(plane)))?)
}
