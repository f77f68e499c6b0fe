//! `LoginService`.

use tonic::{Request, Response, Status};

use crate::{
    gateway::auth::Login,
    proto::v1::{
        BeginLoginRequest, BeginLoginResponse, FinishLoginRequest, FinishLoginResponse,
        login_service_server::LoginService,
    },
};

#[tonic::async_trait]
impl LoginService for Login {
    async fn begin_login(
        &self,
        request: Request<BeginLoginRequest>,
    ) -> Result<Response<BeginLoginResponse>, Status> {
        self.begin(request.into_inner()).await.map(Response::new)
    }

    async fn finish_login(
        &self,
        request: Request<FinishLoginRequest>,
    ) -> Result<Response<FinishLoginResponse>, Status> {
        self.finish(request.into_inner()).await.map(Response::new)
    }
}
