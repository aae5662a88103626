//! tonic's protobuf codec with small initial buffers. The default allocates 8 KiB at each end of every idle stream.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

const INITIAL_BUFFER_BYTES: usize = 512;
/// The encoder coalesces ready messages into one write until it reaches this size.
const YIELD_THRESHOLD_BYTES: usize = 64 << 10;

pub struct Codec<Outbound, Inbound>(PhantomData<(Outbound, Inbound)>);

impl<Outbound, Inbound> Default for Codec<Outbound, Inbound> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Outbound: Message + 'static, Inbound: Message + Default + 'static> tonic::codec::Codec
    for Codec<Outbound, Inbound>
{
    type Encode = Outbound;
    type Decode = Inbound;
    type Encoder = ProstEncoder<Outbound>;
    type Decoder = ProstDecoder<Inbound>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(INITIAL_BUFFER_BYTES, YIELD_THRESHOLD_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(INITIAL_BUFFER_BYTES, YIELD_THRESHOLD_BYTES))
    }
}
