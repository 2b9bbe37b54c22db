//! SQL text as tokens.

use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

/// The parser builds `1 + 1 + …` as a tree as deep as it is long, and dropping that takes stack.
const MAX_OPERATORS: usize = 4000;

/// The tokens of `text`, without spaces and comments.
pub(crate) fn read(dialect: &dyn Dialect, text: &str) -> Result<Vec<TokenWithSpan>, String> {
    let tokens = Tokenizer::new(dialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| error.to_string())?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Describes a statement that is too long to parse safely.
pub(crate) fn check_length(statement: &[TokenWithSpan]) -> Result<(), String> {
    if statement.iter().filter(|token| may_be_operator(&token.token)).count() > MAX_OPERATORS {
        return Err(format!("a statement of more than {MAX_OPERATORS} keywords and operators"));
    }
    Ok(())
}

fn may_be_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => false,
        Token::Comma | Token::LParen | Token::RParen => false,
        _ => true,
    }
}
