//! From a setting's text to sqlparser's tree.

use sqlparser::ast::{Expr, Ident};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tidemill_engine::BadSetting;

use super::{Refusal, excerpt};

/// How deep expressions and field paths may nest.
pub(super) const MAX_DEPTH: usize = 64;
const MAX_BYTES: usize = 1 << 20;

/// One entry of a select list.
pub(super) enum Item {
    Star { except: Vec<Ident> },
    Value { expr: Box<Expr>, alias: Option<Ident> },
}

#[derive(Debug)]
struct Sql;

impl Dialect for Sql {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    /// Otherwise a faulty `CASE` is read again as a field, which hides the fault.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }
}

/// Reads the whole of a setting's `text` with `grammar`, and hands the result to `compile`.
pub(super) fn read<Tree, T>(
    setting: &'static str,
    text: &str,
    grammar: fn(&mut Parser<'_>) -> Result<Tree, ParserError>,
    compile: impl FnOnce(&Tree) -> Result<T, Refusal>,
) -> Result<T, BadSetting> {
    // sqlparser's tree is as deep as a chain of operators is long, and it drops by recursion.
    let stack = (32 << 20) + 256 * text.len().min(MAX_BYTES);
    stacker::grow(stack, || compile(&parse(text, grammar)?))
        .map_err(|problem| BadSetting::new(setting, excerpt(text), problem))
}

pub(super) fn expression(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    parser.parse_expr()
}

pub(super) fn items(parser: &mut Parser<'_>) -> Result<Vec<Item>, ParserError> {
    parser.parse_comma_separated(|parser| {
        if !parser.consume_token(&Token::Mul) {
            let expr = Box::new(parser.parse_expr()?);
            let alias = parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier());
            return Ok(Item::Value { expr, alias: alias.transpose()? });
        }
        let mut except = Vec::new();
        if parser.parse_keyword(Keyword::EXCEPT) {
            parser.expect_token(&Token::LParen)?;
            except = parser.parse_comma_separated(Parser::parse_identifier)?;
            parser.expect_token(&Token::RParen)?;
        }
        Ok(Item::Star { except })
    })
}

pub(super) fn too_deep() -> Refusal {
    format!("it nests more than {MAX_DEPTH} deep; remove parentheses, or use IN or one flat CASE")
}

fn parse<Tree>(
    text: &str,
    grammar: fn(&mut Parser<'_>) -> Result<Tree, ParserError>,
) -> Result<Tree, Refusal> {
    if text.len() > MAX_BYTES {
        return Err("it is longer than 1 MiB; shorten it".into());
    }
    let mut parser = Parser::new(&Sql)
        .with_recursion_limit(2 * MAX_DEPTH)
        .with_tokens_with_locations(tokens(text)?);
    let tree = grammar(&mut parser).map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            message.replacen("Expected:", "expected", 1).replace("found: EOF", "found the end")
        }
    })?;
    match parser.peek_token_ref() {
        end if end.token == Token::EOF => Ok(tree),
        extra => Err(format!(
            "unexpected `{}`{}; remove it, or put an operator, a comma or AS before it. \
             Leave out SELECT, FROM and WHERE, and put a name with spaces in backticks",
            excerpt(&extra.to_string()),
            extra.span.start
        )),
    }
}

/// The tokens of `text`, in which a word is a keyword only where it cannot be a field's name.
fn tokens(text: &str) -> Result<Vec<TokenWithSpan>, Refusal> {
    let tokens = Tokenizer::new(&Sql, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| error.to_string())?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.is_empty() {
        return Err("it is empty; write an expression, or leave the option out".into());
    }
    for index in 0..tokens.len() {
        let at = |index: usize| tokens.get(index).map_or(&Token::EOF, |token| &token.token);
        if let Token::Char(quote @ ('‘' | '’' | '“' | '”')) = at(index) {
            return Err(format!("{quote} is a typographic quote; put strings in plain ones: '…'"));
        }
        let (before, word) = (at(index.wrapping_sub(1)), keyword(at(index)));
        let is_name = !is_keyword(before, word, [at(index + 1), at(index + 2)]);
        if !is_name && word == Keyword::INTERVAL {
            return Err("INTERVAL is not supported; compute with what epoch_ms(…) gives".into());
        }
        if is_name && let Token::Word(word) = &mut tokens[index].token {
            word.keyword = Keyword::NoKeyword;
        }
    }
    Ok(tokens)
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Words that only ever follow an operand. In an operand's place sqlparser reads them as names.
fn follows_operand(word: Keyword) -> bool {
    use Keyword::{AND, AS, BETWEEN, ELSE, END, ESCAPE, ILIKE, IN, IS, LIKE, OR, THEN};
    matches!(word, AND | OR | IS | IN | BETWEEN | LIKE | ILIKE | ESCAPE | THEN | ELSE | END | AS)
}

fn is_keyword(before: &Token, word: Keyword, [after, then]: [&Token; 2]) -> bool {
    let is_before_string = matches!(after, Token::SingleQuotedString(_));
    let is_before_operand = match after {
        Token::Word(next) if next.keyword == Keyword::NOT => !follows_operand(keyword(then)),
        // `THEN interval WHEN …` ends a branch, and `CASE end WHEN …` starts with a field.
        Token::Word(next) if next.keyword == Keyword::WHEN => word == Keyword::CASE,
        Token::Word(next) => !follows_operand(next.keyword) || keyword(then) == Keyword::WHEN,
        Token::Number(..) | Token::LParen => true,
        _ => is_before_string,
    };
    match word {
        _ if *before == Token::Period => false,
        Keyword::NOT | Keyword::NULL | Keyword::TRUE | Keyword::FALSE | Keyword::WHEN => true,
        // Read as fields, these would quietly give null.
        Keyword::CURRENT_DATE | Keyword::CURRENT_TIME | Keyword::CURRENT_TIMESTAMP => true,
        Keyword::CASE | Keyword::INTERVAL | Keyword::DISTINCT => is_before_operand,
        Keyword::FROM => keyword(before) == Keyword::DISTINCT,
        Keyword::EXCEPT => *before == Token::Mul,
        Keyword::TIMESTAMP | Keyword::DATE => is_before_string,
        Keyword::CAST | Keyword::SAFE_CAST | Keyword::TRY_CAST | Keyword::EXTRACT => {
            *after == Token::LParen
        }
        _ => follows_operand(word),
    }
}
