//! Which levels of detail of a mipmapped texture a fetch reads.

use super::sample::WEIGHT_STEPS;
use crate::texture::Texture;

/// The level at which the longer of two gradients spans one texel. They are in normalized coordinates.
pub fn of_gradients(texture: &Texture, gradients: [[f32; 3]; 2]) -> f32 {
    let square = |gradient: [f32; 3]| (0..3).map(|axis| (gradient[axis] * texture.extent[axis] as f32).powi(2)).sum();
    f32::max(square(gradients[0]), square(gradients[1])).log2() / 2.0
}

/// The finer of the two levels around the `wanted` one, and the weight of the coarser.
pub fn choose(texture: &Texture, wanted: f32, blends: bool) -> (usize, f32) {
    let [finest, coarsest] = texture.sampler.level_range;
    let level = (wanted + texture.sampler.level_bias).max(finest).min(coarsest);
    let level = level.min((texture.level_count() - 1) as f32).max(0.0);
    if !blends {
        return ((level + 0.5) as usize, 0.0);
    }
    (level as usize, (level.fract() * WEIGHT_STEPS as f32).floor() / WEIGHT_STEPS as f32)
}
