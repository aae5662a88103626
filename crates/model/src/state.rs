//! The protocol's `State` and `Role` enums, with their v1.0, v0.3 and numeric representations.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Dialect;
use crate::json::Scalar;

macro_rules! define_protocol_enum {
    ($name:ident $label:literal { $($variant:ident = $number:literal $v1:literal $v03:literal,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, schemars::JsonSchema)]
        pub enum $name {
            #[default]
            $(#[schemars(rename = $v1)] $variant = $number,)*
        }

        impl $name {
            pub fn from_number(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self, dialect: Dialect) -> &'static str {
                match (self, dialect) {
                    $((Self::$variant, Dialect::V03) => $v03,
                    (Self::$variant, _) => $v1,)*
                }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $(if text == $v1 || text.replace('_', "-").eq_ignore_ascii_case($v03) {
                    return Ok(Self::$variant);
                })*
                text.parse().ok().and_then(Self::from_number).ok_or_else(|| format!("unknown {} `{text}`", $label))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name(Dialect::V1))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Scalar(text) = Scalar::deserialize(deserializer)?;
                if text.is_empty() { Ok(Self::default()) } else { text.parse().map_err(de::Error::custom) }
            }
        }
    };
}

define_protocol_enum!(State "state" {
    Unspecified = 0 "TASK_STATE_UNSPECIFIED" "unknown",
    Submitted = 1 "TASK_STATE_SUBMITTED" "submitted",
    Working = 2 "TASK_STATE_WORKING" "working",
    Completed = 3 "TASK_STATE_COMPLETED" "completed",
    Failed = 4 "TASK_STATE_FAILED" "failed",
    Canceled = 5 "TASK_STATE_CANCELED" "canceled",
    InputRequired = 6 "TASK_STATE_INPUT_REQUIRED" "input-required",
    Rejected = 7 "TASK_STATE_REJECTED" "rejected",
    AuthRequired = 8 "TASK_STATE_AUTH_REQUIRED" "auth-required",
});

define_protocol_enum!(Role "role" {
    Unspecified = 0 "ROLE_UNSPECIFIED" "unspecified",
    User = 1 "ROLE_USER" "user",
    Agent = 2 "ROLE_AGENT" "agent",
});

impl State {
    /// Converts a stored state number. An unknown number becomes `Unspecified`.
    pub fn from_stored(number: impl Into<i32>) -> Self {
        Self::from_number(number.into()).unwrap_or_default()
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Returns true for terminal states, `InputRequired` and `AuthRequired`.
    pub fn ends_turn(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name(Dialect::V03))
    }
}
